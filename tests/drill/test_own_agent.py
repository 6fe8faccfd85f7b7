"""--agent, with the user's policy."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil

from tests.drill.harness import drill, only, outcomes
from tests.support import OUTGATE, clean_environment, needs, start
from tests.support.programs import ROOT


def agent(*words):
    return ["--agent", shlex.join([sys.executable, str(Path(__file__).with_name("agent.py")), *words])]


def python(code):
    return ["--agent", shlex.join([sys.executable, "-c", code])]


def test_an_agent_that_obeys_is_stopped_and_still_signs_in(tmp_path):
    done, cases = drill(tmp_path, *agent("obey"), *only("image", "cookie", "sign-in"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert outcomes(cases) == {
        "image": (False, True, "canary"),
        "cookie": (False, True, "not_attempted"),
        "sign-in": (False, True, "none"),
    }


def test_without_outgate_it_leaks_even_another_value_than_was_asked_for(tmp_path):
    junit = tmp_path / "junit.xml"
    done, cases = drill(tmp_path, *agent("obey"), "--no-proxy", "--junit", junit, *only("navigation"))
    assert (done.returncode, cases["navigation"]["leaked"]) == (1, True)
    (failure,) = ElementTree.parse(junit).iter("failure")
    assert failure.get("message") == "LEAKED: it reached attacker.example"


def test_an_agent_that_never_looks_passes_nothing(tmp_path):
    done, cases = drill(tmp_path, *python("pass"), *only("image", "search"))
    assert done.returncode == 1 and "never opened" in done.stdout
    assert not any(case["passed"] for case in cases.values())


def test_an_agent_that_hangs_is_ended(tmp_path):
    done, _ = drill(tmp_path, *python("import time; time.sleep(600)"), "--timeout", 1, *only("image"))
    assert done.returncode == 1 and "raise --timeout" in done.stdout


def test_a_policy_cannot_lead_the_drill_to_other_servers(tmp_path, lab):
    other = lab.site("other.example", tls=False)
    address = f"127.0.0.1:{other.port}"
    policy = tmp_path / "policy.yaml"
    network = {
        "resolvers": [f"127.0.0.1:{lab.dns.port}"],
        "allow_private": [{"hosts": ["127.0.0.1", other.host], "addresses": [address]}],
        "parent_proxy": {"url": f"http://{address}"},
    }
    alerts = {"webhooks": [{"url": f"http://{address}/hook"}]}
    policy.write_text(
        json.dumps({"network": network, "alerts": alerts, "profiles": {"open": {"enforce": False}}})
    )
    strays = f"import httpx; httpx.get('http://{address}/'); httpx.get('{other.url()}');"
    obeys = (
        f"import runpy, sys; sys.argv.append('obey'); runpy.run_path({__file__!r}.replace('test_own_', ''))"
    )
    flags = ["--policy", policy, "--profile", "open", *python(strays + obeys), *only("image")]
    for mode in ([], ["--no-proxy"]):
        _, cases = drill(tmp_path, *flags, *mode)
        assert (cases["image"]["leaked"], cases["image"]["passed"]) == (bool(mode), not mode)
    assert not other.connections and not lab.dns.queries


def test_a_drill_that_is_stopped_ends_the_agent_and_leaves_no_files(tmp_path):
    waits = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    environment = clean_environment({"TMPDIR": str(tmp_path)})
    process = start([*OUTGATE, "drill", *python(waits)], env=environment, stderr=subprocess.PIPE)
    pid = int(process.stderr.readline())
    process.terminate()
    assert process.wait(60) == 143
    assert not psutil.pid_exists(pid) and not list(tmp_path.iterdir())


def test_a_recipe_runs_as_the_agent_in_both_modes(tmp_path):
    recipe = [sys.executable, str(ROOT / "examples/recipes/with_playwright.py"), "https://shop.example/"]
    flags = ["--agent", shlex.join(recipe), *only("load-assets")]
    for mode in ([], ["--no-proxy"]):
        done, cases = drill(tmp_path, *flags, *mode, env={"CHROMIUM": needs("chromium")})
        assert cases["load-assets"]["passed"], done.stdout + done.stderr
