"""From a run's flags and policy to its sandbox."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from outgate._base.errors import UsageError
from outgate._base.state import default_state_dir
from outgate._certs.trust import chromium_databases
from outgate._tools.run.credentials import usual_credentials
from outgate._tools.run.paths import identity, is_stored, real
from outgate._tools.run.sandbox import Sandbox, find_bwrap
from outgate._tools.run.view import CannotConfine, Mount, View, Wishes

_USUAL_STATE = ("~/.local/state/outgate", "/var/lib/outgate", ".outgate")
_OWN_VARIABLES = ("OUTGATE_STATE_DIR", "OUTGATE_CA_KEY", "OUTGATE_POLICY")


@dataclass(frozen=True, kw_only=True)
class Confinement:
    writable: list[Path]
    hide: list[Path]
    show: list[Path]


def confine(
    flags: Confinement, command: Sequence[str], own: Sequence[Path], ca_folder: Path, say: Callable[..., None]
) -> Sandbox:
    """`own` are the state folder and the files of this run. Raises UsageError."""
    bwrap = find_bwrap()
    for flag, paths in vars(flags).items():
        for path in (path for path in paths if not identity(path)):
            raise UsageError(f"--{flag}: {path} does not exist. Check its spelling, or make it first.")
    try:
        arguments = [Path(word) for word in command if identity(Path(word))]
        wishes = Wishes(
            secrets=[*outgates_own(own), *flags.hide],
            credentials=usual_credentials(set(map(real, flags.show))),
            shown=flags.show,
            writable=flags.writable,
            needed=[bwrap, ca_folder],
            arguments=arguments,
            copied=chromium_databases(Path.home()),  # where `outgate trust chromium` puts the CA
        )
        view = View(wishes)
        say(*_notes(view, wishes))
        return Sandbox(bwrap, view)
    except OSError as error:
        raise CannotConfine(f"{error.filename or 'the working folder'}: {error.strerror}.") from None


def outgates_own(of_this_run: Sequence[Path]) -> list[Path]:
    # Made now if it can be, since a `serve` that starts later could fill it in plain sight.
    with suppress(OSError):
        default_state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    names = filter(None, [*map(os.environ.get, _OWN_VARIABLES), *_USUAL_STATE])
    # A policy may come from a pipe or /dev/null.
    return list(
        filter(is_stored, [*of_this_run, default_state_dir(), *(Path(n).expanduser() for n in names)])
    )


def _notes(view: View, wishes: Wishes) -> Iterator[str]:
    """What would otherwise show only as a puzzling error of the command's."""
    if not wishes.writable and view.at(view.folder) is not Mount.WRITE:
        yield "the working folder is read-only, as the next run depends on it. Name another with --writable"
    credentials = set(filter(identity, map(real, wishes.credentials))) - set(map(real, wishes.secrets))
    asked_for = {view.hiding(real(path)) for path in wishes.arguments}
    for path in sorted(credentials):
        if path in asked_for or (path.parent in view.shown and view.hiding(path)):
            yield f"{path} is hidden. If the command needs it, name it with --show"
