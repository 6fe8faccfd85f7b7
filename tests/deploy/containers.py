"""Runs a container's command with its user, variables, mounts and a read-only root, with no engine.

The image's settings are read from the Dockerfile. Its files are this checkout and this Python, or those of
a built image if IMAGE_ROOT names the folder where one is mounted.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.deploy.network import ORIGIN
from tests.support import eventually, needs, start
from tests.support.programs import ROOT

DEPLOY = ROOT / "deploy"
_DOCKERFILE = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
IMAGE_ENV = dict(re.findall(r"^ENV (\w+)=(\S+)$", _DOCKERFILE, re.M))
IMAGE_USER = int(re.search(r"^USER (\d+)", _DOCKERFILE, re.M)[1])
ENTRYPOINT, CMD, HEALTHCHECK = (
    json.loads(re.search(rf"^{word} .*?(\[.*\])$", _DOCKERFILE, re.M)[1])
    for word in ("ENTRYPOINT", "CMD", "HEALTHCHECK")
)
# Debian's programs stand in for other makers' images.
_STAND_INS = {"valkey-server": "redis-server", "valkey-cli": "redis-cli", "wget": "busybox"}


class Container:
    """`mounts` lists (source, target, read_only). `hosts` maps names to addresses."""

    def __init__(self, namespace, folder, command, *, env=(), user=IMAGE_USER, mounts=(), **options):
        self.namespace, self.command, self.user, self.mounts = namespace, command, user, list(mounts)
        self.env = IMAGE_ENV | {"HOME": "/"} | dict(env)
        self._capabilities = "".join(f",+{name.lower()}" for name in options.get("capabilities", ()))
        self._masked = options.get("masked", True)  # as Docker covers parts of /proc
        self._ours = options.get("ours", True)
        self._image = os.environ.get("IMAGE_ROOT") if self._ours else None
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        hosts = {"localhost": "127.0.0.1", **options.get("hosts", {})}
        self._write("hosts", "".join(f"{address} {name}\n" for name, address in hosts.items()))
        self._write("resolv.conf", f"nameserver {ORIGIN}\n")
        self._write("log", "")

    def _write(self, name, text):
        (self._folder / name).write_text(text)
        (self._folder / name).chmod(0o644)

    def _files(self):
        """The mounts that make up the image, and its PATH."""
        if self._image:
            return [(f"{self._image}/{each}", f"/{each}") for each in ("usr", "opt")], self.env["PATH"]
        sources = [ROOT / each for each in ("proxy", "addons", "policies")]
        files = [(each, each) for each in ("/usr", "/etc/ld.so.cache", sys.base_prefix, sys.prefix, *sources)]
        files += [(each, f"/opt/outgate/bin/{each.name}") for each in (DEPLOY / "image").iterdir()]
        if not self._ours:
            files += [(needs(program), f"/opt/outgate/bin/{name}") for name, program in _STAND_INS.items()]
        return files, f"{sys.prefix}/bin:{self.env['PATH']}"

    def _wrap(self, command):
        files, path = self._files()
        files += [("/etc/fonts", "/etc/fonts")] if Path("/etc/fonts").exists() else []
        files += [(self._folder / name, f"/etc/{name}") for name in ("hosts", "resolv.conf")]
        line = [needs("bwrap"), "--unshare-pid", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
        for name in ("bin", "sbin", "lib", "lib64"):
            line += ["--symlink", f"usr/{name}", f"/{name}"]
        # Outer folders first, or a volume at /tmp would cover a checkout that lies there.
        mounts = [*((*each, True) for each in files), *self.mounts]
        for source, target, read_only in sorted(mounts, key=lambda mount: len(Path(mount[1]).parts)):
            line += ["--dir", Path(target).parent, "--ro-bind" if read_only else "--bind", source, target]
        line += ["--remount-ro", "/", "--chdir", "/", "--cap-add", "ALL"]
        line += [] if self._masked else [needs("unshare"), "--mount-proc"]
        line += [needs("setpriv"), "--no-new-privs"]
        line += [f"--reuid={self.user}", f"--regid={self.user}", "--clear-groups", "--inh-caps=-all"]
        line += [f"--bounding-set=-all{self._capabilities}", *command]
        return list(map(str, line)), self.env | {"PATH": path}

    def run(self, *command):
        """Run the container to its end, or with a command do as `exec` does."""
        line, env = self._wrap(command or self.command)
        return self.namespace.run(line, env=env)

    def output(self, *command):
        result = self.run(*command)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start(self):
        line, env = self._wrap(self.command)
        with (self._folder / "log").open("ab") as log:
            self.process = self.namespace.call(start, line, env=env, stdout=log, stderr=subprocess.STDOUT)
        return self

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def wait_for(self, check):
        eventually(lambda: self.process.poll() is not None or check(), 90, lambda: self.log)
        assert self.process.poll() is None, self.log

    def can_see(self):
        """Every variable, and every file that is mounted."""
        sources = [Path(source) for source, _, _ in self.mounts]
        files = [each for source in sources for each in (source, *source.rglob("*")) if each.is_file()]
        return "\n".join([*self.env.values(), *(each.read_text(errors="replace") for each in files)])


def volume(folder, files=(), *, owner=0, group=0, mode=0o755, file_mode=0o644):
    path = Path(tempfile.mkdtemp(dir=folder))
    for name, content in dict(files).items():
        (path / name).write_text(content)
        (path / name).chmod(file_mode)
        os.chown(path / name, owner, group)
    os.chown(path, owner, group)
    path.chmod(mode)
    return path


def policy_files(text, world):
    """A shipped policy, and what the test's example.com needs: its address is private and its CA unknown."""
    grant = {"hosts": ["example.com", "example.org"], "addresses": [f"{ORIGIN}:443"]}
    network = yaml.safe_dump({"network": {"allow_private": [grant], "upstream_ca": "world.pem"}})
    return {"policy.yaml": f"{text}\n{network}", "world.pem": world.ca.path.read_text()}
