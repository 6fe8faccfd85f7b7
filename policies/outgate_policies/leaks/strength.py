"""Whether a value can serve as a canary."""

import unicodedata


def check_canary(value: str) -> None:
    """Raise ValueError, with the reason, for a value that ordinary traffic could match."""
    kept = [c for c in unicodedata.normalize("NFKD", value).casefold() if c.isalnum()]
    if len(kept) < 10:
        raise ValueError("too short to watch: a canary needs at least 10 letters and digits")
    if len(set(kept)) < 5:
        raise ValueError("too ordinary to watch: a canary needs at least 5 different characters")
