"""Text from a request or a file, made safe to print."""


def printable(text: str) -> str:
    """The text with anything that could steer a terminal spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
