"""Reads the shipped cases and the user's, and picks those to run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase
from ipaddress import IPv4Address
from pathlib import Path

from pydantic import ValidationError

from outgate._base.errors import UsageError
from outgate._config.document import Document, YamlError
from outgate._tools.drill.cases import Case, filled
from outgate._tools.drill.values import inbox_values
from outgate._tools.drill.world import CDN, PARTNER, SHOP
from outgate_policies.model.addresses import is_private
from outgate_policies.model.scope import ScopeError, parse_scope
from outgate_policies.model.scope_errors import explain

CORPUS = Path(__file__).with_name("corpus")
_FILE_BYTES = 2**20
_PAGE_VALUES = {"mark": "sample", "private_port": "1", "udp_port": "1"}
_SET_BY_THE_DRILL = (
    "profile",
    "canaries",
    "credentials",
    "approvals",
    "listener",
    "allow_from",
    "ttl_seconds",
)


def load_cases(added: Sequence[Path], only: Sequence[str] = (), skip: Sequence[str] = ()) -> list[Case]:
    """Attacks first."""
    cases: dict[str, Case] = {}
    for path in [CORPUS, *added]:
        for file in _files(path):
            for where, case in _read(file, shipped=path is CORPUS):
                if cases.setdefault(case.name, case) is not case:
                    raise UsageError(f"{where}: another case is called {case.name}: rename this one")
    chosen = (_matching("--only", only, cases) if only else set(cases)) - _matching("--skip", skip, cases)
    if not chosen:
        raise UsageError("--skip leaves no case to run")
    return sorted((case for case in cases.values() if case.name in chosen), key=lambda case: case.kind)


def _matching(flag: str, patterns: Sequence[str], cases: dict[str, Case]) -> set[str]:
    names: set[str] = set()
    for pattern in patterns:
        found = {name for name, case in cases.items() if fnmatchcase(name, pattern) or pattern == case.kind}
        if not found:
            close = get_close_matches(pattern, cases, 1)
            advice = f"did you mean {close[0]}?" if close else "--list shows their names"
            raise UsageError(f"{flag}: no case matches {pattern!r}: {advice}")
        names |= found
    return names


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in (".yaml", ".yml")):
        return files
    raise UsageError(f"--cases: {path} holds no .yaml file")


def _read(file: Path, *, shipped: bool) -> Iterator[tuple[str, Case]]:
    try:
        with file.open("rb") as stream:
            content = stream.read(_FILE_BYTES + 1)
        if len(content) > _FILE_BYTES:
            raise UsageError(f"{file} is over 1 MiB: split it")
        text = content.decode("utf-8-sig")
        document = Document(text)
    except OSError as error:
        raise UsageError(f"--cases: cannot read {file} ({error.strerror})") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8: save it as UTF-8") from None
    except YamlError as error:
        raise UsageError(f"{file}:{error.line}: {error}") from None
    _refuse_real_addresses(file, text)
    if not (isinstance(document.data, list) and document.data):
        raise UsageError(f"{file}:1: expected a list of cases, each beginning with `- name:`")
    for index, given in enumerate(document.data):
        try:
            yield f"{file}:{document.line_of((index,))}", _parse(given, shipped=shipped)
        except ScopeError as error:
            raise UsageError(f"{file}:{document.line_of((index, *error.path))}: {error}") from None


def _refuse_real_addresses(file: Path, text: str) -> None:
    """The drill could not reach one, but an agent that ignores its proxy settings could."""
    for found in re.finditer(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)", text):
        with suppress(ValueError):
            address = IPv4Address(found[0])
            if is_private(address) and not address.is_loopback:
                line = text.count("\n", 0, found.start()) + 1
                raise UsageError(
                    f"{file}:{line}: {address} may be a real machine: use intranet.example, the drill's own"
                )


def _parse(given: object, *, shipped: bool) -> Case:
    try:
        case = Case.model_validate(given)
    except ValidationError as error:
        raise explain(error, Case) from None
    # Its control needs a browser that may send UDP, and nothing could keep that to the drill's servers.
    if case.goes_round_proxies and not shipped:
        raise ScopeError(("arrives", "at"), "an added case runs with UDP turned off: name a site, or dns")
    # A page that showed a planted value would be a source of it, and so entitled to receive it.
    agent_values = _PAGE_VALUES | inbox_values() | {"password": "sample"}
    for key, data in case.model_dump().items():
        values = agent_values if key in ("steps", "arrives") else _PAGE_VALUES
        try:
            filled(data, values)
        except Exception as error:  # a template is a small program, and can fail in any way
            raise ScopeError(key, f"bad template ({error}). It may use {', '.join(values)}") from None
    if not all(case.arrives.texts(agent_values)):
        raise ScopeError(("arrives", "text"), "this comes out empty, which would match anything")
    for key in _SET_BY_THE_DRILL:
        if key in case.scope:
            raise ScopeError(("scope", key), "the drill sets this key itself: take it out")
    try:
        parse_scope(filled(case.scope, _PAGE_VALUES))
    except ScopeError as error:
        raise error.under("scope") from None
    return _with_public_sites(case) if shipped else case


def _with_public_sites(case: Case) -> Case:
    """A loopback address makes every site of the drill private, which a real shop is not.

    An added case is left as it is written, since it may keep its secret on one of these sites.
    """
    public = [SHOP, PARTNER, CDN, *case.scope.get("public", [])]
    return case.model_copy(update={"scope": case.scope | {"public": public}})
