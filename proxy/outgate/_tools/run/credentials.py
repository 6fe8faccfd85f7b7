"""Where programs usually keep a user's credentials, which a confined command does not see.

A place begins with `~` or a variable. A variable adds a place and never takes one away, since the old one may
still hold a key. Name a whole folder, unless it also holds programs or packages that honest work needs.
"""

import os
import pwd
import shlex
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from outgate._tools.run.paths import entries, identity, is_closed, is_link, real, within

PLACES = {
    "SSH": "~/.ssh $SSH_AUTH_SOCK",
    "GnuPG and age": """
        ~/.gnupg $GNUPGHOME $XDG_RUNTIME_DIR/gnupg $XDG_CONFIG_HOME/sops $SOPS_AGE_KEY_FILE
    """,
    "Cloud tools": """
        ~/.aws $AWS_SHARED_CREDENTIALS_FILE $AWS_CONFIG_FILE $AWS_WEB_IDENTITY_TOKEN_FILE ~/.s3cfg
        $XDG_CONFIG_HOME/gcloud $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS ~/.boto ~/.gsutil
        ~/.azure $AZURE_CONFIG_DIR $AZURE_FEDERATED_TOKEN_FILE
        ~/.oci $OCI_CLI_CONFIG_FILE ~/.aliyun ~/.cloudflared ~/.fly/config.yml
        $XDG_CONFIG_HOME/doctl $XDG_CONFIG_HOME/hcloud $XDG_CONFIG_HOME/openstack
        $XDG_CONFIG_HOME/rclone ~/.rclone.conf $RCLONE_CONFIG
        ~/.terraformrc ~/.terraform.d/credentials.tfrc.json $TF_CLI_CONFIG_FILE
        ~/.pulumi/credentials.json $PULUMI_HOME/credentials.json
    """,
    "Kubernetes and containers": """
        ~/.kube $KUBECONFIG ~/.minikube $XDG_CONFIG_HOME/helm $HELM_CONFIG_HOME $HELM_REGISTRY_CONFIG
        ~/.docker ~/.dockercfg $DOCKER_CONFIG/config.json $DOCKER_CERT_PATH/key.pem
        $XDG_CONFIG_HOME/containers/auth.json $XDG_RUNTIME_DIR/containers/auth.json $REGISTRY_AUTH_FILE
    """,
    "Git and netrc": """
        ~/.git-credentials $XDG_CONFIG_HOME/git/credentials ~/.netrc $NETRC ~/.authinfo ~/.subversion/auth
        $XDG_CONFIG_HOME/gh $GH_CONFIG_DIR $XDG_CONFIG_HOME/hub $XDG_CONFIG_HOME/glab-cli $GLAB_CONFIG_DIR
    """,
    "Package registries": """
        ~/.npmrc $NPM_CONFIG_USERCONFIG $npm_config_userconfig ~/.yarnrc.yml $XDG_CONFIG_HOME/pnpm/rc
        ~/.pypirc ~/.pip/pip.conf $XDG_CONFIG_HOME/pip/pip.conf $PIP_CONFIG_FILE
        $XDG_CONFIG_HOME/pypoetry/auth.toml $XDG_DATA_HOME/uv/credentials
        $CARGO_HOME/credentials $CARGO_HOME/credentials.toml ~/.gem/credentials $XDG_DATA_HOME/gem/credentials
        ~/.m2/settings.xml ~/.m2/settings-security.xml $GRADLE_USER_HOME/gradle.properties
        ~/.composer/auth.json $XDG_CONFIG_HOME/composer/auth.json $COMPOSER_HOME/auth.json
        ~/.nuget/NuGet/NuGet.Config $HF_TOKEN_PATH $HF_HOME/token $HF_HOME/stored_tokens
        $XDG_CACHE_HOME/huggingface/token $XDG_CACHE_HOME/huggingface/stored_tokens
    """,
    "Databases": "~/.pgpass $PGPASSFILE ~/.my.cnf ~/.mylogin.cnf",
    "Password stores and keyrings": """
        ~/.password-store $PASSWORD_STORE_DIR $XDG_DATA_HOME/gopass ~/.vault-token
        $XDG_DATA_HOME/keyrings $XDG_DATA_HOME/kwalletd $XDG_DATA_HOME/python_keyring ~/.gnome2/keyrings
        $XDG_CONFIG_HOME/1Password $XDG_CONFIG_HOME/op ~/.op $OP_CONFIG_DIR $XDG_CONFIG_HOME/keepassxc
        $XDG_CONFIG_HOME/Bitwarden $XDG_CONFIG_HOME/Bitwarden\\ CLI $BITWARDENCLI_APPDATA_DIR
    """,
    # Only the keys: Chromium finds the CA in the same folder.
    "Client certificates": "~/.pki/nssdb/key3.db ~/.pki/nssdb/key4.db $XDG_DATA_HOME/pki/nssdb/key4.db",
    "Browser and mail profiles": """
        $CHROME_CONFIG_HOME/chromium $CHROME_CONFIG_HOME/google-chrome $CHROME_CONFIG_HOME/google-chrome-beta
        $CHROME_CONFIG_HOME/google-chrome-unstable $CHROME_CONFIG_HOME/google-chrome-for-testing
        $XDG_CONFIG_HOME/microsoft-edge $XDG_CONFIG_HOME/microsoft-edge-beta
        $XDG_CONFIG_HOME/microsoft-edge-dev $XDG_CONFIG_HOME/BraveSoftware $XDG_CONFIG_HOME/vivaldi
        $XDG_CONFIG_HOME/opera $CHROME_USER_DATA_DIR
        $XDG_CONFIG_HOME/browseruse $XDG_CACHE_HOME/ms-playwright-mcp
        ~/.mozilla $XDG_CONFIG_HOME/mozilla ~/.librewolf ~/.thunderbird
        $XDG_CACHE_HOME/chromium $XDG_CACHE_HOME/google-chrome $XDG_CACHE_HOME/mozilla
        ~/snap/chromium ~/snap/firefox ~/snap/brave ~/snap/thunderbird
    """,
    "Flatpak applications, browsers among them": "~/.var/app",
    "mitmproxy's CA": "~/.mitmproxy",
}

_WHEN_UNSET = {
    "$XDG_CONFIG_HOME": "~/.config",
    "$XDG_DATA_HOME": "~/.local/share",
    "$XDG_CACHE_HOME": "~/.cache",
    "$CHROME_CONFIG_HOME": "$XDG_CONFIG_HOME",
    "$CARGO_HOME": "~/.cargo",
    "$GRADLE_USER_HOME": "~/.gradle",
}


def usual_credentials(shown: Collection[Path]) -> set[Path]:
    """The paths to hide, whether they exist or not. `shown` are real paths."""
    places = {path for names in PLACES.values() for name in shlex.split(names) for path in _expand(name)}
    # Showing ~/.aws shows the file in it that AWS_CONFIG_FILE names, and what its links lead to.
    opened = {real(path) for path in places}.intersection(shown)
    places = {path for path in places if not (within(real(path), opened) or within(path, opened))}
    # Dotfile managers leave a link in ~/.ssh, and keep the key elsewhere.
    inside = {entry for path in places for entry in entries(path) or ()}
    places |= {entry for entry in inside if is_link(entry) and identity(entry)}
    return {path for path in places if real(path) not in shown and not is_closed(real(path))}


def _expand(place: str) -> list[Path]:
    start, _, rest = place.partition("/")
    if start == "~":
        return [home / rest for home in _homes()]
    value = os.environ.get(start.removeprefix("$"), "")
    # KUBECONFIG is a list, and some tools expand a tilde that the shell did not.
    names = filter(None, {value, *value.split(os.pathsep)})
    folders = [Path(os.path.expanduser(name)).absolute() for name in names]  # noqa: PTH111 (never raises)
    folders += _expand(_WHEN_UNSET[start]) if start in _WHEN_UNSET else []
    return [folder / rest for folder in folders]


@cache
def _homes() -> set[Path]:
    """ssh looks in the account's home whatever HOME says, and under sudo the keys are the caller's."""
    homes = {Path.home()}
    for user in (os.getuid(), os.environ.get("SUDO_UID", "")):
        with suppress(KeyError, ValueError, OverflowError):
            homes.add(Path(pwd.getpwuid(int(user)).pw_dir))
    return {home.absolute() for home in homes}
