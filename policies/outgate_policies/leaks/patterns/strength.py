"""Whether a value can serve as a canary, and which of its characters tell it from ordinary traffic."""

import re

from outgate_policies.decode.fold import fold_text

_LEAST = 10
_LEAST_DIGITS = 12
_LONGEST = 8192

# What honest requests share with a canary: these parts never count as pieces of it.
_SHARED = re.compile(
    r"""(?<=\w)@[\w-]+(?:\.[\w-]+)+\Z
      | \A[a-z][a-z0-9+]*://(?:[^/@]*(?=/.)|www\.)?
      | -----(?:BEGIN|END)[A-Z ]+-----
      | \A(?:A[KS]IA|AIza(?:Sy)?|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_
          |[sprw]k[-_](?:live_|test_|proj-|ant-(?:api\d\d-)?)?)
      | \AeyJ[\w-]+\.
      | (?i:password|passphrase|username|administrator|application|authorization|authentication|production
          |development|database|internal|customer|security|document|download|settings|language|category
          |products?\b|checkout|shipping|javascript|undefined|localhost|confidential|information)
      | 0?12345678(?:90?)?|(?i:abcdefgh(?:ijkl(?:mnop)?)?)|([^\W_])\1{5,}""",
    re.VERBOSE,
)
_GUESSABLE = re.compile(
    rb"""passw(?:or)?d|administrator|admin|secret|qwerty(?:uiop)?|letmein|welcome|changeme|iloveyou|test(?:ing)?
      |example|support|contact|info|hello|world|user(?:name)?|login|default|noreply|webmaster|postmaster
      |(?:gmail|outlook|hotmail|yahoo|icloud)?com\Z|org\Z|https?(?:www)?|0?123(?:4(?:5(?:6(?:7(?:8(?:90?)?)?)?)?)?)?
      |abc(?:d(?:e(?:f(?:g(?:h(?:i(?:jk?)?)?)?)?)?)?)?""",
    re.VERBOSE,
)


def check_canary(value: str) -> None:
    """Raise ValueError, with the reason, for a value that ordinary traffic could match."""
    if len(value) > _LONGEST:
        raise ValueError(f"too long to watch: use at most {_LONGEST} characters")
    folded = fold_text(value)
    if len(folded) < _LEAST:
        raise ValueError(f"too short to watch: use at least {_LEAST} letters and digits")
    if folded.isdigit() and len(folded) < _LEAST_DIGITS:
        raise ValueError(f"too short to watch: a number needs at least {_LEAST_DIGITS} digits")
    if len(set(folded)) < 4:
        raise ValueError("too ordinary to watch: it repeats a few characters; `outgate canary new` makes one")
    if len(_GUESSABLE.sub(b"", folded)) < 4 or len(fold_text(_SHARED.sub("", value))) < 3:
        raise ValueError("too ordinary to watch: honest requests may hold it; `outgate canary new` makes one")


def telling(value: str) -> int:
    """A bit for each character of the value, set unless ordinary traffic shares that part."""
    bits = (1 << len(value)) - 1
    for match in _SHARED.finditer(value):
        bits &= ~((1 << match.end()) - (1 << match.start()))
    return bits
