"""Small helpers for text that a person reads."""


def printable(text: str) -> str:
    """With control and direction characters spelled out, so that a recording cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
