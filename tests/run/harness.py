"""`outgate run` as a user starts it, with a policy that reaches the lab and nothing else."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from tests.support import clean_environment, defer, needs, start
from tests.support.forked import run_forked

# The installed script: under `python -m`, the working folder is part of Outgate's code.
SCRIPT = str(Path(sys.executable).with_name("outgate"))
ATTEMPTS = [sys.executable, Path(__file__).with_name("attempts.py")]


def attempt(run, attempts, *flags, **options):
    done = run(*flags, "--", *ATTEMPTS, input=json.dumps(attempts, default=str), **options)
    assert done.returncode == 0, done.stderr
    return set(json.loads(done.stdout))


def python(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


class Runner:
    def __init__(self, lab, folder, subcommand="run"):
        self.subcommand = subcommand
        self.lab, self.folder = lab, folder
        self.home, self.work = folder / "home", folder / "work"
        self.state_dir = self.home / ".local/state/outgate"
        self.policy_path = self.work / "policy.yaml"
        self.outgate = [SCRIPT]
        self.home.mkdir()
        self.work.mkdir()
        (self.work / "lab-ca.pem").write_bytes(lab.ca.path.read_bytes())

    def command(self, *arguments, policy=None):
        """`policy=False` keeps the file as it is."""
        if "--no-confine" not in arguments:
            needs("bwrap")
        if policy is not False:
            network = self.lab.network() | {"upstream_ca": str(self.work / "lab-ca.pem")}
            self.policy_path.write_text(yaml.safe_dump({"network": network, **(policy or {})}))
        return list(map(str, [*self.outgate, self.subcommand, "--policy", self.policy_path, *arguments]))

    def options(self, env=None, **options):
        moved = dict.fromkeys(f"XDG_{kind}_HOME" for kind in ("STATE", "CONFIG", "DATA", "CACHE"))
        env = clean_environment({"HOME": str(self.home), **moved, **(env or {})})
        return {"env": env, "cwd": self.work, "text": True, **options}

    def __call__(self, *arguments, policy=None, **options):
        # A fork has neither the start nor the environment that some tests are about.
        is_usual = self.outgate == [SCRIPT] and options.keys() <= {"input"}
        command, options = self.command(*arguments, policy=policy), self.options(**{"input": "", **options})
        if is_usual:
            return run_forked(command[1:], options["env"], self.work, options["input"])
        return subprocess.run(command, capture_output=True, timeout=100, **options)

    def start(self, *arguments, policy=None, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return start(self.command(*arguments, policy=policy), **self.options(**pipes | options))


class Served:
    """An `outgate browser` that is ready. The keys of its line of JSON are attributes."""

    def __init__(self, run, *flags, **options):
        run.subcommand, self._log = "browser", run.folder / "stderr"
        with self._log.open("w") as log:
            self.process = run.start("--json", *flags, stderr=log, **options)
        line = self.process.stdout.readline()
        assert line, self.stderr
        vars(self).update(json.loads(line))

    @property
    def stderr(self):
        return self._log.read_text()

    def connect(self, playwright):
        browser = playwright.chromium.connect_over_cdp(self.cdp_url, timeout=100_000)
        defer(browser.close)
        return browser

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)


def have_ended(processes):
    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(is_running, processes))
