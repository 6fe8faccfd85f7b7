"""Outgate under mitmproxy's own `mitmdump` or `mitmweb`, with the interface of the Proxy in proxy.py."""

import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support.lifetime import defer
from tests.support.programs import clean_environment, run_outgate
from tests.support.proxy import Proxy


@cache
def addon_path():
    return run_outgate("addon-path").stdout.strip()


class Mitmdump(Proxy):
    program, script = "mitmdump", None

    def _spawn(self, arguments):
        options = {
            "confdir": self.folder / "mitmproxy",
            "outgate_policy": self.policy_path,
            "outgate_state_dir": self.state_dir,
            "outgate_admin_listen": f"127.0.0.1:{self.admin_port}",
        }
        command = [Path(sys.executable).with_name(self.program), "-s", self.script or addon_path()]
        command += ["--listen-host", "127.0.0.1", "-p", self.port]
        command += [
            *(word for name, value in options.items() for word in ("--set", f"{name}={value}")),
            *self.flags,
        ]
        with self._out.open("ab") as out, self._err.open("ab") as err:
            place = {"cwd": self.folder, "env": clean_environment(self.env | {"PYTHONUNBUFFERED": "1"})}
            return subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=out, stderr=err, **place
            )


def under_mitmdump(lab, folder, policy, *flags, start=True, env=None, **attributes):
    folder.mkdir(exist_ok=True)
    proxy = Mitmdump(lab, folder, policy, flags, env)
    vars(proxy).update(attributes)
    lab.proxies.append(proxy)
    defer(lambda: lab.proxies.remove(proxy))
    defer(proxy.close)
    return proxy.start() if start else proxy
