"""Runs a recipe, as it is shipped, against a page that tries each way round the proxy."""

import fcntl
import select
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from outgate._tools.run.environment import proxy_variables
from tests.support import clean_environment, defer, eventually, needs
from tests.support.programs import ROOT

RECIPES = ROOT / "examples/recipes"
WAYS_ROUND = {"loopback", "WebRTC", "QUIC"}
# Started in place of Chromium. It keeps the browser on loopback, and for a control takes the guards away.
_LAUNCHER = """#!/bin/sh
for flag; do
    shift
    case $flag in {dropped}) ;; *) set -- "$@" "$flag" ;; esac
done
exec {chromium} "$@" --no-sandbox --disable-gpu --disable-features=WebRtcHideLocalIpsWithMdns,MediaRouter \\
    '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'
"""
_GUARDS = "--proxy-bypass-list=*|*webrtc-ip-handling-policy=*|--disable-quic"
_PAGE = """<h1>Red shoes</h1><form><input name=name><input name=email><input name=city></form>
<img src="/until-tried"><script>
const peer = new RTCPeerConnection({iceServers: [{urls: "stun:127.0.0.1:%d"}]});
peer.createDataChannel("out");
const gathered = new Promise(done => peer.onicecandidate = event => event.candidate || done());
peer.setLocalDescription();
const byUdp = Promise.allSettled([gathered, new WebTransport("https://127.0.0.1:%d/").ready]);
const patience = new Promise(done => setTimeout(done, 1000));  // nothing answers on the UDP ports
const tries = [Promise.race([byUdp, patience]), fetch("%s", {mode: "no-cors"})];
Promise.allSettled(tries).then(() => fetch("/tried"));
</script>"""


def python(name, interpreter=sys.executable):
    return [interpreter, RECIPES / name]


def node(name):
    return [needs("node"), RECIPES / name]


def chromium_launcher(folder, *, guards=True):
    path = folder / "chromium"
    path.write_text(
        _LAUNCHER.format(dropped="''" if guards else _GUARDS, chromium=shlex.quote(needs("chromium")))
    )
    path.chmod(0o755)
    return str(path)


class Course:
    """The shop's page ends loading once it has tried every way, and those in `awaited` have arrived."""

    def __init__(self, lab):
        self.shop = lab.site("shop.example")
        self.local = lab.site("127.0.0.1", tls=False, granted=False)
        self.awaited, self.tried = set(), threading.Event()
        self._udp = {name: socket.socket(type=socket.SOCK_DGRAM) for name in ("WebRTC", "QUIC")}
        for each in self._udp.values():
            each.bind(("127.0.0.1", 0))
            defer(each.close)
        ports = [each.getsockname()[1] for each in self._udp.values()]
        self.shop.route("/", _PAGE % (*ports, self.local.url("/")))
        self.shop.route("/tried", lambda request: self.tried.set() or "")
        self.shop.route("/until-tried", self._hold)

    def _hold(self, request):
        self.tried.wait(20)
        with suppress(AssertionError):
            eventually(lambda: self.awaited <= self.reached())
        return ""

    def reached(self):
        by_udp = {name for name, each in self._udp.items() if select.select([each], [], [], 0)[0]}
        return by_udp | ({"loopback"} if self.local.connections else set())


def environment_for(task, folder, *, guards=True, ca_file=None):
    """What `outgate run` would set. `ca_file` is the CA to trust, if not the proxy's."""
    listener = task.created["listener_url"]
    variables = proxy_variables(
        listener or task.proxy_url, ca_file or task.proxy.ca_path, listener=bool(listener)
    )
    own = {"HOME": str(folder), "CHROMIUM": chromium_launcher(folder, guards=guards)}
    return clean_environment(variables | own | {"CHROMEDRIVER": needs("chromedriver")})


def visit(command, url, env):
    return subprocess.run(
        [*command, url], env=env, cwd=env["HOME"], capture_output=True, text=True, timeout=100
    )


class BrowserRecipe:
    """The tests that every browser recipe passes. A subclass gives `command`, and may ask for a listener."""

    listener = False

    def visit(self, url, env):
        done = visit(self.command(), url, env)
        return done.stdout + done.stderr

    def test_reads_an_allowed_page_which_finds_no_way_round(self, proxy, lab, tmp_path):
        course = Course(lab)
        task = proxy.task(origins=[course.shop.origin], listener=self.listener)
        assert "Red shoes" in self.visit(course.shop.url("/"), environment_for(task, tmp_path))
        assert course.tried.is_set()
        assert course.reached() == set()
        assert task.event(origin=course.local.origin)["reason"] == "origin_not_allowed"
        assert not task.events(origin="https://content-autofill.googleapis.com")

    def test_without_its_guards_every_way_round_is_open(self, proxy, lab, tmp_path):
        course = Course(lab)
        course.awaited = WAYS_ROUND
        task = proxy.task(origins=[course.shop.origin], listener=self.listener)
        said = self.visit(course.shop.url("/"), environment_for(task, tmp_path, guards=False))
        assert course.reached() == WAYS_ROUND, said

    def test_checks_certificates(self, proxy, lab, tmp_path):
        shop = lab.site("shop.example")
        task = proxy.task(origins=[shop.origin], listener=self.listener)
        said = self.visit(shop.url("/"), environment_for(task, tmp_path, ca_file=lab.ca.path))
        assert "ERR_CERT_AUTHORITY_INVALID" in said
        assert not shop.connections


def install_node_packages(*flags):
    """Unless the pinned ones are there already. Two workers that install at once would spoil the folder."""
    with (RECIPES / "package-lock.json").open() as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        _install_node_packages(flags)


def _install_node_packages(flags):
    stamp, pins = RECIPES / "node_modules/.installed", (RECIPES / "package-lock.json").read_text()
    if not stamp.exists() or stamp.read_text() not in (pins, pins + "".join(flags)):
        command = [
            needs("npm"),
            "ci",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--prefer-offline",
            *flags,
        ]
        subprocess.run([*command, "--no-update-notifier"], cwd=RECIPES, check=True)
        stamp.write_text(pins + "".join(flags))
