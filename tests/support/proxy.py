"""A real `outgate serve` process."""

import json
import os
import re
import secrets
import signal
import ssl
import subprocess
from contextlib import suppress
from functools import cached_property

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.forked import Forked
from tests.support.lifetime import defer
from tests.support.programs import OUTGATE, clean_environment, free_port, stop
from tests.support.task import Task
from tests.support.waiting import eventually

_READY = re.compile(r"proxy listening on http://\S+:(\d+)\n.*admin API listening on http://\S+:(\d+)\n", re.S)


def files_in(folder):
    """The content of each file by its path, less temporary files that go while the folder is read."""
    found = {}
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            found[path] = path.read_bytes()
    return found


class Proxy:
    """`policy` is a dict, to which the lab's `network` is added; or text, used as it is; or None for no file.

    With text or None the system's resolver may be in force: name only loopback literals then.
    With `command=None` it is forked, and shares its imports. A variable set to None in `env` is left out.
    """

    def __init__(self, lab, folder, policy, flags=(), env=None, store=None, state_dir=None, command=OUTGATE):
        self.lab, self.folder, self.command = lab, folder, command
        self.flags = [*flags, *(["--store", store] if store else [])]
        self.env = {"OUTGATE_ADMIN_TOKEN": secrets.token_urlsafe(24), **(env or {})}
        self.state_dir = state_dir or folder / "state"
        self.ca_path = self.state_dir / "ca.pem"
        self.policy_path = folder / "policy.yaml"
        self.policy = None
        # Not port 0: while the proxy restarts, the kernel could give that port to another test.
        self.port, self.admin_port = free_port(), free_port()
        self.process = None
        self._marker = "lab"
        self._out, self._err = folder / "stdout", folder / "stderr"
        self._err.touch()
        if policy is not None:
            self.write_policy(policy)

    def start(self):
        """Start and wait until ready. After a stop, the ports and the state are the same as before."""
        arguments = ["--listen", f"127.0.0.1:{self.port}", "--admin-listen", f"127.0.0.1:{self.admin_port}"]
        arguments += ["--state-dir", self.state_dir]
        arguments += [] if self.policy is None else ["--policy", self.policy_path]
        earlier = len(self.stderr)
        self.process = self._spawn(["serve", *map(str, [*arguments, *self.flags])])
        eventually(lambda: _READY.search(self.stderr, earlier) or not self.running, 60, lambda: self.stderr)
        assert self.running, f"outgate serve exited with {self.process.returncode}:\n{self.stderr[earlier:]}"
        self.port, self.admin_port = map(int, _READY.search(self.stderr, earlier).groups())
        self.url, self.admin_url = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{self.admin_port}"
        return self

    def _spawn(self, arguments):
        place = {"cwd": self.folder, "env": clean_environment(self.env)}
        # A restart is always a new interpreter: a fork would bring back the seed of `hash()` and all globals.
        if self.command is None and self.process is None:
            return Forked(arguments, (os.devnull, self._out, self._err), **place)
        with self._out.open("ab") as out, self._err.open("ab") as err:
            return subprocess.Popen(
                [*(self.command or OUTGATE), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                **place,
            )

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def stop(self):
        """SIGTERM, then wait for the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self, *, kill=False):
        self.kill() if kill else self.stop()
        return self.start()

    def hangup(self):
        self.process.send_signal(signal.SIGHUP)

    def close(self):
        if "admin" in vars(self):
            self.admin.close()
        if self.process:
            stop(self.process)

    def policy_text(self, policy):
        if isinstance(policy, str):
            return policy
        lab, own = self.lab.network(), policy.get("network", {})
        network = lab | own | {"allow_private": lab["allow_private"] + own.get("allow_private", [])}
        profiles = {**policy.get("profiles", {}), self._marker: {}}
        return yaml.safe_dump(policy | {"network": network, "profiles": profiles}, sort_keys=False)

    def write_policy(self, policy):
        """Replace the file in one step, and tell the proxy nothing."""
        self.policy = policy
        draft = self.folder / "policy.draft"
        draft.write_text(self.policy_text(policy))
        draft.replace(self.policy_path)

    def set_policy(self, policy):
        """Write a valid policy dict, send SIGHUP, and wait until it is in force."""
        # A count of reloads cannot tell this reload from one that the file watcher began earlier.
        self._marker = f"lab-{secrets.token_hex(4)}"
        self.write_policy(policy)
        if self.running:
            self.hangup()
            eventually(self._has_marker, what=lambda: self.stderr[-2000:])

    def _has_marker(self):
        answer = self.admin.post("/v1/tasks", json={"profile": self._marker})
        if answer.status_code == 201:
            self.admin.delete(f"/v1/tasks/{answer.json()['id']}")
        return answer.status_code != 422

    def follow_lab(self):
        if isinstance(self.policy, dict):
            self.set_policy(self.policy)

    @property
    def admin_token(self):
        return self.env["OUTGATE_ADMIN_TOKEN"]

    @cached_property
    def admin(self):
        """An httpx client for the admin API, logged in."""
        return httpx.Client(
            base_url=self.admin_url,
            headers={"Authorization": f"Bearer {self.admin_token}"},
            limits=httpx.Limits(max_keepalive_connections=0),
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            timeout=30,
            trust_env=False,
        )

    def task(self, **scope):
        """Create a task through the admin API. It is revoked when its owner ends."""
        answer = self.admin.post("/v1/tasks", json=scope)
        assert answer.status_code == 201, answer.text
        created = answer.json()
        defer(lambda: self.running and self.admin.delete(f"/v1/tasks/{created['id']}"))
        return Task(self, created["id"], created["token"], created)

    def login(self, task_id, token):
        """Clients for a task made elsewhere: a standing task, another replica's, or a wrong login."""
        return Task(self, task_id, token)

    def tls_context(self):
        return ssl.create_default_context(cafile=self.ca_path)

    def metric(self, name, **labels):
        """The sum of the series that have this name and these labels."""
        families = text_string_to_metric_families(self.admin.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
        assert values, f"no series {name} {labels}"
        return sum(values)

    def events(self, **query):
        """Events from the admin API, oldest first."""
        found = []
        while True:
            page = self.admin.get("/v1/events", params=query).raise_for_status().json()
            found += page["events"]
            if not page["events"] or not page["next"]:
                return found
            query["after"] = page["next"]

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    @property
    def stored(self):
        """Every byte in the state folder."""
        return b"".join(files_in(self.state_dir).values())

    def printed_events(self):
        return [json.loads(line) for line in self.stdout.split("\n")[:-1]]
