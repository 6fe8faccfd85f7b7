"""The command's environment: the proxy and its CA put in, Outgate's secrets taken out."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from outgate._base.chromium_flags import CHROMIUM_FLAGS
from outgate._base.errors import UsageError
from outgate._certs.trust import spki_hash, trust_variables
from outgate_policies.policy import Policy

_PROXY_SETTING = re.compile(r"(.*_)?((https?|all|ftp|wss?|socks|grpc|auto|pip|npm_config)_|no_?)proxy", re.I)
_OWN_SECRETS = ("ADMIN_TOKEN", "LAUNCHER_TOKEN", "APPROVER_TOKEN", "SECRET")
# These clients ignore the usual variables, or would prefer an inherited value of their own.
_MORE_CA_VARIABLES = [
    "AWS_CA_BUNDLE",
    "BUNDLE_SSL_CA_CERT",
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "COMPOSER_CAFILE",
    "CONDA_SSL_VERIFY",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "NPM_CONFIG_CAFILE",
    "npm_config_cafile",
    "PERL_LWP_SSL_CA_FILE",
    "PIP_CERT",
    "YARN_HTTPS_CA_FILE_PATH",
]
LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0", "::1")
# A shorter secret could be part of PATH by chance.
_SHORTEST_SOUGHT = 8


def inherited(policy: Policy, state_dir: Path) -> tuple[dict[str, str], list[str]]:
    """What the command may inherit, and the names that were left out only for holding a copy of a secret."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith("OUTGATE_") or name in policy.variables or _PROXY_SETTING.fullmatch(name))
    }
    secrets = [secret for secret in _secrets(policy, state_dir) if len(secret) >= _SHORTEST_SOUGHT]
    copies = [name for name, value in kept.items() if any(secret in value for secret in secrets)]
    return {name: value for name, value in kept.items() if name not in copies}, copies


def proxy_variables(proxy_url: str, ca_file: Path, *, listener: bool) -> dict[str, str]:
    spki = spki_hash(ca_file.read_bytes())
    variables = trust_variables(ca_file) | {"OUTGATE_CA_SPKI": spki, "NODE_USE_ENV_PROXY": "1"}
    variables |= dict.fromkeys(_MORE_CA_VARIABLES, str(ca_file.absolute()))
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        variables[name] = variables[name.upper()] = proxy_url
    if listener:
        variables["OUTGATE_LISTENER_URL"] = url = f"http://{urlsplit(proxy_url).netloc.rpartition('@')[2]}"
        variables["OUTGATE_CHROMIUM_FLAGS"] = (
            f"--proxy-server={url} --proxy-bypass-list=<-loopback> {' '.join(CHROMIUM_FLAGS)} "
            f"--ignore-certificate-errors-spki-list={spki}"
        )
    return variables


def wget_variables(ca_file: Path) -> dict[str, str]:
    """Writes a start-up file beside the CA, since a wget that is built with GnuTLS reads no CA variable."""
    path = ca_file.with_name("wgetrc")
    path.write_bytes(b"ca_certificate = %b\n" % bytes(ca_file))
    return {"WGETRC": str(path)}


def own_loopback(policy: Policy) -> list[str]:
    """The names that lead to a sandbox's own servers. One that the policy opens goes on meaning the host."""
    opened = [f".{host.strip('[]')}" for grant in policy.allow_private for host in grant.hosts]
    return [name for name in LOOPBACK if not any(host.endswith(f".{name}") for host in opened)]


def placeholder_variables(credentials: Iterable[str]) -> Mapping[str, str]:
    """The credential that each variable stands for."""
    variables: dict[str, str] = {}
    for name in credentials:
        variable = "OUTGATE_PLACEHOLDER_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
        if (other := variables.setdefault(variable, name)) != name:
            raise UsageError(f"the credentials {other} and {name} would share {variable}: rename one.")
    return variables


def _secrets(policy: Policy, state_dir: Path) -> list[str]:
    """Not the canaries: a decoy is planted where the command will find it."""
    found = [os.environ.get(f"OUTGATE_{name}") for name in _OWN_SECRETS]
    for name in ("admin-token", "secret"):
        with suppress(OSError, ValueError):
            found.append((state_dir / name).read_text())
    found += [credential.value for credential in policy.credentials.values()]
    found += [task.token for task in policy.tasks.values()]
    found += [text for hook in policy.webhooks for text in (hook.secret, hook.url)]
    if policy.collector:
        # A key, less any `Bearer`. A short value is more likely the name of a team or a stage.
        words = (value.split()[-1] for _, value in policy.collector.headers)
        found += [policy.collector.url, *(word for word in words if len(word) >= 2 * _SHORTEST_SOUGHT)]
    found.append(policy.parent_proxy.login if policy.parent_proxy else None)
    return [secret.strip() for secret in found if secret]
