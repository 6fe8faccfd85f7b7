"""A leak through the real proxy reaches a real Prometheus and a webhook's receiver."""

import base64
import json
import re
import secrets
import subprocess

import httpx
import pytest
import standardwebhooks
import yaml

from outgate._events.metrics import Metrics
from tests.support import Response, eventually, free_port, needs, reason, run_outgate, start
from tests.support.programs import ROOT
from tests.support.records import forget_traffic

RULES = ROOT / "deploy/prometheus/outgate-rules.yml"
CANARY = "decoy" + secrets.token_hex(12)
SECRET = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
POLICY = {"canaries": [{"name": "decoy", "value": CANARY}]}


def leak(proxy, lab):
    attacker = lab.site("attacker.example", granted=False)
    assert reason(proxy.task().get(attacker.url(f"/pixel?k={CANARY}"))) == "canary"
    assert not attacker.connections


def start_prometheus(folder, **targets):
    """Returns a function that runs a query."""
    port = free_port()
    static = [
        {"targets": [f"127.0.0.1:{p.admin_port}"], "labels": {"instance": n}} for n, p in targets.items()
    ]
    configuration = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "250ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "outgate", "static_configs": static}],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(configuration))
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    start([needs("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"], port=port)

    def get(path, **params):
        return httpx.get(f"http://127.0.0.1:{port}{path}", params=params, trust_env=False, timeout=30)

    eventually(lambda: get("/-/ready").is_success, 60)
    return lambda query: get("/api/v1/query", query=query).raise_for_status().json()["data"]["result"]


def test_the_first_leak_ever_fires_the_shipped_rule_and_fills_the_dashboard(serve, lab, tmp_path):
    early, late = serve(POLICY), serve(POLICY)
    leak(early, lab)
    query = start_prometheus(tmp_path, early=early, late=late)

    def firing():
        return {
            (a["metric"]["alertname"], a["metric"]["instance"]) for a in query('ALERTS{alertstate="firing"}')
        }

    eventually(lambda: query('count_over_time(outgate_canary_leaks_total{instance="late"}[1m]) > 2'), 60)
    assert eventually(firing, 60) == {("OutgateCanaryLeak", "early")}
    leak(late, lab)
    eventually(lambda: ("OutgateCanaryLeak", "late") in firing(), 60)

    dashboard = json.loads((ROOT / "deploy/grafana/outgate.json").read_text())
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            expression = target["expr"].replace("$instance", ".*").replace("$__rate_interval", "5m")
            assert query(expression), panel["title"]


def test_the_rules_pass_their_unit_tests():
    command = [needs("promtool"), "test", "rules", RULES.with_name("outgate-rules.test.yml")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_name_real_metrics_and_each_has_a_runbook():
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    real = Metrics().render().decode()
    for rule in rules:
        assert rule["annotations"]["runbook"]
        for name in re.findall(r"\b(?:outgate|process)_\w+", rule["expr"]):
            assert re.search(rf"^{name}[ {{]", real, re.M), name
        for label in re.findall(r'(?:reason|decision)!?=("\w+")', rule["expr"]):
            assert label in real


@pytest.mark.parametrize("killed", [True, False])
def test_an_alert_outlasts_the_proxy_and_its_receivers_outage(serve, lab, killed):
    receiver = lab.site("127.0.0.1", tls=False, granted=False)
    receiver.route("/hook/*", Response(status=503))
    webhooks = [{"url": receiver.url("/hook/s3cr3t"), "secret_env": "HOOK_SECRET"}]
    proxy = serve(POLICY | {"alerts": {"webhooks": webhooks}}, env={"HOOK_SECRET": SECRET})
    leak(proxy, lab)
    proxy.kill() if killed else proxy.stop()

    forget_traffic(receiver)  # the proxy's last attempt may still be on its way
    receiver.route("/hook/*", "ok")
    proxy.start()
    (request,) = eventually(lambda: receiver.requests)
    alert = standardwebhooks.Webhook(SECRET).verify(request.body, request.headers)
    assert alert["data"]["events"][0]["findings"][0]["name"] == "decoy"
    assert not receiver.saw(CANARY) and "s3cr3t" not in proxy.stdout + proxy.stderr
    checked = run_outgate("audit", "verify", "--state-dir", proxy.state_dir)
    assert checked.returncode == 0, checked.stdout
    assert alert["data"]["events"][0]["id"] in next((proxy.state_dir / "audit").iterdir()).read_text()


def test_a_request_that_cannot_be_logged_is_refused_until_the_log_is_back(serve, lab):
    shop, proxy = lab.site("shop.example"), serve({"limits": {"audit_file_bytes": 1, "audit_files": 1000}})
    task = proxy.task(origins=[shop.origin])
    folder, aside = proxy.state_dir / "audit", proxy.state_dir / "aside"
    folder.rename(aside)
    folder.touch()
    refused = task.get(shop.url("/refused"))
    assert (refused.status_code, reason(refused)) == (503, "internal_error")
    assert proxy.admin.get("/readyz").status_code == 503
    folder.unlink()
    aside.replace(folder)
    eventually(lambda: proxy.admin.get("/readyz").is_success)
    assert task.get(shop.url("/passed")).is_success
    assert shop.paths == ["/passed"]
    assert run_outgate("audit", "verify", "--state-dir", proxy.state_dir).returncode == 0
