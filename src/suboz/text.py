"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """Escape whatever in a name could move the cursor or break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
