"""What a tune tells its caller, while it runs and at its end."""

from dataclasses import dataclass, field
from pathlib import Path

from suboz.tune.confirm import Confirmed
from suboz.tune.project import Project


@dataclass(frozen=True)
class Progress:
    stage: str  # "search" while it runs, then "rebuild"
    deadline: float  # by time.time()
    size: int = 0
    saved: int = 0


@dataclass
class Tuned:
    project: Project
    plain: Confirmed
    old: Confirmed  # what the plan and the shipped policy gave before this run, unless plain is no larger
    best: Confirmed
    plan: Path | None = None  # where the result is, if there is one
    levers: dict[str, float] = field(default_factory=dict)  # modelled bytes that this run saved
    curve: list[tuple[float, int]] = field(default_factory=list)  # seconds and confirmed size
    compiles: int = 0
    notes: list[str] = field(default_factory=list)
    was_interrupted: bool = False

    def points(self) -> list[tuple[float, int]]:
        """The curve, from the old plan's size if it had one, to the final size."""
        start = [(0.0, self.old.size)] * bool(self.old.built)
        found = [*start, *(point for point in self.curve if point[1] > self.best.size)]
        if self.best.entries and (not found or found[-1][1] != self.best.size):
            found.append((self.curve[-1][0] if self.curve else 0, self.best.size))
        return found
