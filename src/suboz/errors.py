"""The one error type that users are meant to see."""


class SubozError(Exception):
    """A failure that the user can act on. Any other exception is a bug in suboz."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)  # pickling rebuilds the error from these
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}\n  fix: {self.fix}"
