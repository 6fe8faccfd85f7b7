"""--agent, with the user's policy."""

import json
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

from tests.drill.harness import drill, only, outcomes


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
