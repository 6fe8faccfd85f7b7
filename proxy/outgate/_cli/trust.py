"""`outgate trust`. Settings for a shell go to standard output, and all else to standard error."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from outgate._base.errors import UsageError

_GUIDE = """Nothing was changed. Name the client that should accept this CA:
  outgate trust chromium            this user's Chromium and Chrome
  outgate trust firefox             this user's Firefox profiles
  eval "$(outgate trust env)"       curl, Python, Node and git in this shell
  outgate trust spki                prints a flag for one Chromium
  outgate trust chromium-policy     every user's Chromium and Chrome (as root)
  outgate trust system              the system's store (as root)"""


class TrustTarget(StrEnum):
    CHROMIUM = "chromium"
    FIREFOX = "firefox"
    ENV = "env"
    SPKI = "spki"
    CHROMIUM_POLICY = "chromium-policy"
    SYSTEM = "system"


def trust(
    clients: Annotated[
        list[TrustTarget] | None, typer.Argument(help="With none, shows the CA and the choices.")
    ] = None,
    state_dir: Annotated[
        Path | None,
        typer.Option(envvar="OUTGATE_STATE_DIR", metavar="DIR", help="Take the CA from this state folder."),
    ] = None,
    ca: Annotated[Path | None, typer.Option(metavar="FILE", help="Take the CA from this PEM file.")] = None,
    proxy: Annotated[
        str | None, typer.Option(metavar="URL", help="Take the CA from a running proxy.")
    ] = None,
    fingerprint: Annotated[
        str | None, typer.Option(metavar="SHA256", help="Refuse a CA with any other fingerprint.")
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The NSS database, Firefox profile or policy folder to change."),
    ] = None,
    create: Annotated[
        bool, typer.Option("--create", help="Make the state folder's CA first, if it has none.")
    ] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the CA's certificate, without its key, here.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Remove every CA that this command added.")] = False,
) -> None:
    """Make a client accept Outgate's CA."""
    from outgate._certs.trust import settings, source

    clients = clients or []
    if folder and clients not in (
        [TrustTarget.CHROMIUM],
        [TrustTarget.FIREFOX],
        [TrustTarget.CHROMIUM_POLICY],
    ):
        raise UsageError("--folder goes with one client: chromium, firefox or chromium-policy.")
    if ca and proxy is not None:
        raise UsageError("give --ca or --proxy, not both.")
    if create and (ca or proxy is not None):
        raise UsageError("--create makes the state folder's CA: leave out --ca and --proxy.")
    if undo and (create or save):
        raise UsageError("--undo does not go with --create or --save.")
    folder = folder and folder.expanduser()
    try:
        if undo:
            _undo(clients, folder)
            return
        path = None if proxy is not None else (ca or _own_ca(state_dir, create)).expanduser()
        pem = source.from_file(path) if path else source.from_proxy(proxy or "")
        if fingerprint is not None:
            source.check_fingerprint(pem, fingerprint)
        _say(f"CA from {path or 'the proxy'}, SHA-256 {settings.fingerprint(pem)}")
        if save:
            _save(pem, save.expanduser())
        for client in clients:
            _add(client, pem, path, folder)
        if not (clients or create or save):
            _say(_GUIDE)
    except OSError as error:
        remedy = " Run it as root, naming the CA with --ca." if isinstance(error, PermissionError) else ""
        raise UsageError(f"cannot use {error.filename}: {error.strerror}.{remedy}") from None


def _own_ca(state_dir: Path | None, create: bool) -> Path:
    from outgate._base.state import default_state_dir
    from outgate._certs.ca import BORROWED, CertificateAuthority

    path = (state_dir or default_state_dir()).expanduser() / "ca.pem"
    # A ca.pem that came from --ca-cert is not ours to replace.
    if create and not (path.parent / BORROWED).exists():
        CertificateAuthority.load(path.parent)
    if not path.exists():
        raise UsageError(
            f"there is no CA at {path}. Start `outgate serve` once, or give --state-dir, --ca or --proxy."
        )
    return path


def _save(pem: bytes, path: Path) -> None:
    from outgate._base.state import write_atomically

    try:
        write_atomically(path, pem, mode=0o644)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Its folder must be writable.") from None
    _say(f"Saved the CA as {path}.")


def _add(client: TrustTarget, pem: bytes, path: Path | None, folder: Path | None) -> None:
    from outgate._certs.trust import settings, targets

    if client is TrustTarget.SPKI:
        typer.echo(f"--ignore-certificate-errors-spki-list={settings.spki_hash(pem)}")
    elif client is TrustTarget.ENV:
        if path is None:
            path = targets.save(pem)
            _say(f"Saved the CA as {path}.")
        typer.echo(targets.exports(path))
    else:
        for change in targets.add(client, pem, folder):
            _say(change)
        _say("Restart the client. The same command with --undo takes this back.")


def _undo(clients: list[TrustTarget], folder: Path | None) -> None:
    from outgate._certs.trust import settings, targets

    if not clients:
        raise UsageError("name the client to undo, as in `outgate trust chromium --undo`.")
    for client in clients:
        changed = False
        for change in targets.remove(client, folder):
            _say(change)
            changed = True
        if client is TrustTarget.ENV:
            typer.echo(f"unset {' '.join(settings.VARIABLES)}")
        elif not changed:
            _say(f"Nothing to undo for {client}.")


def _say(text: str) -> None:
    typer.echo(text, err=True)


def register(app: typer.Typer) -> None:
    app.command()(trust)
