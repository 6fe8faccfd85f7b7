"""Renders the Helm chart."""

import subprocess

import yaml

from tests.deploy.containers import DEPLOY
from tests.support import needs

CHART = DEPLOY / "helm/outgate"
SHARED = "secretName=outgate,caSecretName=outgate-ca"
REPLICAS = f"replicas=2,store.valkey.enabled=true,{SHARED}"


def helm(*arguments):
    return subprocess.run([needs("helm"), *map(str, arguments)], capture_output=True, text=True)


def template(values="", *flags, release="outgate"):
    return helm("template", release, CHART, "-n", "gate", "--set", f"image=outgate:local,{values}", *flags)


def render(*arguments, **options):
    result = template(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return [each for each in yaml.safe_load_all(result.stdout) if each]
