"""What the Helm chart renders, and what it refuses to."""

import base64

import pytest
import yaml

from tests.deploy.charts import CHART, REPLICAS, SHARED, helm, render, template
from tests.deploy.containers import DEPLOY
from tests.deploy.pods import find

RULES = DEPLOY / "prometheus/outgate-rules.yml"
MONITORED = f"{REPLICAS},serviceMonitor.enabled=true,serviceMonitor.labels.release=prometheus"


def selects(selector, labels):
    assert all(each["operator"] == "DoesNotExist" for each in selector.get("matchExpressions", []))
    absent = all(each["key"] not in labels for each in selector.get("matchExpressions", []))
    return absent and selector.get("matchLabels", {}).items() <= labels.items()


def may_connect(documents, source, target, port):
    """As NetworkPolicy is specified. A pod is (namespace, labels), and None is a host outside the cluster."""

    def is_peer(peer, pod, home):
        if pod is None or "ipBlock" in peer:
            return pod is None and "ipBlock" in peer
        spaces = peer.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": home}})
        in_space = selects(spaces, {"kubernetes.io/metadata.name": pod[0]})
        return in_space and selects(peer.get("podSelector", {}), pod[1])

    def permits(pod, direction, key, other):
        policies = [
            each["spec"]
            for each in documents
            if pod and (each["kind"], each["metadata"]["namespace"]) == ("NetworkPolicy", pod[0])
            if direction in each["spec"]["policyTypes"] and selects(each["spec"]["podSelector"], pod[1])
        ]
        return not policies or any(
            (not rule.get("ports") or port in [each["port"] for each in rule["ports"]])
            and (not rule.get(key) or any(is_peer(peer, other, pod[0]) for peer in rule[key]))
            for policy in policies
            for rule in policy.get(direction.lower(), [])
        )

    return permits(source, "Egress", "to", target) and permits(target, "Ingress", "from", source)


def pod_of(documents, name):
    return "gate", find(documents, "StatefulSet", name)["spec"]["template"]["metadata"]["labels"]


def reach(documents, source):
    gateway = pod_of(documents, "outgate")
    targets = {
        "proxy": (gateway, 8080),
        "admin": (gateway, 8081),
        "metrics": (gateway, 9090),
        "store": (pod_of(documents, "outgate-store"), 6379),
        "dns": (("kube-system", {"k8s-app": "kube-dns"}), 53),
        "internet": (None, 443),
    }
    return {name for name, target in targets.items() if may_connect(documents, source, *target)}


@pytest.mark.parametrize("values", ["", MONITORED])
def test_the_chart_passes_lint(values):
    result = helm("lint", "--strict", CHART, "--set", f"image=outgate:local,{values}")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        (f"replicas=2,{SHARED}", "replica needs a store (store.valkey.enabled or store.external)."),
        (f"{REPLICAS},secretName=", "replica needs a shared secret (secretName)."),
        (f"{REPLICAS},caSecretName=", "replica needs a shared CA (caSecretName)."),
        ("replicas=2", "store.external), and a shared secret (secretName), and a shared CA"),
        (f"{REPLICAS},store.external=true", "Keep one"),
        ("store.valkey.enabled=true", "A store needs secretName"),
        ("persistence.enabled=false", "surviving a restart needs"),
        ("image=", "--set image="),
        ("replicaCount=2", "replicaCount"),
        ("replicas=two", "replicas"),
        ("prometheusRule.rules=rules.yml", "--set-file"),
        ("policy=policy.yaml", "--set-file policy="),
    ],
)
def test_values_that_would_not_work_are_refused_with_the_remedy(values, remedy):
    result = template(values)
    assert result.returncode != 0 and remedy in result.stderr


def test_each_pod_reaches_what_its_role_needs_and_no_more():
    documents = render(REPLICAS)
    agent = yaml.safe_load((DEPLOY / "kubernetes/gateway-agent.yaml").read_text())
    labels, admin = agent["spec"]["template"]["metadata"]["labels"], {"outgate/admin-of": "outgate"}
    assert reach(documents, ("gate", labels)) == reach(documents, ("gate", labels | admin)) == {"proxy"}
    assert not may_connect(documents, ("gate", {}), ("gate", labels), 9222)
    assert reach(documents, ("gate", admin)) == {"admin", "dns", "internet"}
    assert reach(documents, ("monitoring", {})) == {"metrics", "dns", "internet"}
    assert (
        reach(documents, ("gate", {})) == reach(documents, ("other", labels | admin)) == {"dns", "internet"}
    )
    assert reach(documents, pod_of(documents, "outgate")) == {"store", "dns", "internet"}
    assert reach(documents, pod_of(documents, "outgate-store")) == set()


def test_the_network_settings_open_and_close_what_they_name(tmp_path):
    settings = {
        "agents": {"namespaces": ["one", "two"], "allowDns": True},
        "adminFrom": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ops"}}}],
        "metricsFrom": [],
        "egress": [{"ports": [{"port": 53, "protocol": "UDP"}]}],
    }
    (tmp_path / "values.yaml").write_text(yaml.safe_dump({"networkPolicy": settings}))
    documents, agent = render(REPLICAS, "-f", tmp_path / "values.yaml"), {"outgate/agent-of": "outgate"}
    assert reach(documents, ("one", agent)) == reach(documents, ("two", agent)) == {"proxy", "dns"}
    assert reach(documents, ("gate", agent)) == {"dns"}
    assert reach(documents, ("ops", {})) == {"admin", "dns", "internet"}
    assert reach(documents, ("monitoring", {})) == {"dns", "internet"}
    assert reach(documents, pod_of(documents, "outgate")) == {"store", "dns"}


def test_the_monitor_finds_the_metrics_port_in_a_job_that_the_rules_know():
    documents = render(MONITORED, "--set-file", f"prometheusRule.rules={RULES}", release="1.egress")
    monitor = find(documents, "ServiceMonitor", "outgate-1-egress")
    services = [each for each in documents if each["kind"] == "Service"]
    (service,) = [
        each for each in services if selects(monitor["spec"]["selector"], each["metadata"]["labels"])
    ]
    assert (
        "outgate" in service["metadata"]["name"] and monitor["metadata"]["labels"]["release"] == "prometheus"
    )
    assert service["spec"]["ports"][0]["name"] == monitor["spec"]["endpoints"][0]["port"] == "metrics"
    assert service["spec"]["selector"].items() <= pod_of(documents, "outgate-1-egress")[1].items()
    assert find(documents, "PrometheusRule", "outgate-1-egress")["spec"] == yaml.safe_load(RULES.read_text())


def test_a_policy_arrives_byte_for_byte_and_restarts_no_pod(tmp_path):
    text = b"\xef\xbb\xbf# {{ .Release.Name }}\r\ncanaries: [{name: card, value: 0123456789012345}]"
    (tmp_path / "policy.yaml").write_bytes(text)
    documents = render("", "--set-file", f"policy={tmp_path / 'policy.yaml'}")
    assert base64.b64decode(find(documents, "Secret", "outgate-policy")["data"]["policy.yaml"]) == text
    assert find(documents, "StatefulSet", "outgate") == find(render(), "StatefulSet", "outgate")
