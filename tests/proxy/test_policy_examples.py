import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from outgate._config import load_policy
from outgate._config.models import PolicyFile, ProfileEntry
from outgate._config.schema import policy_schema

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "policies" / "policy.schema.json").read_text())
MANUAL = (ROOT / "docs" / "policy.md").read_text()


@pytest.mark.parametrize("path", sorted((ROOT / "policies").glob("*.yaml")), ids=lambda path: path.name)
def test_an_example_loads_with_nothing_set_up_and_fits_the_schema(path):
    policy = load_policy(path)
    assert policy.profiles
    assert (policy.files, policy.variables) == ((path,), ())
    jsonschema.validate(yaml.safe_load(path.read_text()), SCHEMA)


def test_the_schema_file_is_current():
    assert policy_schema() == SCHEMA, "run: python -m outgate._config.schema > policies/policy.schema.json"


def test_the_schema_refuses_an_unknown_key():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"profiles": {"a": {"orgins": []}}}, SCHEMA)


def test_the_manual_has_every_key():
    assert [
        key for key in PolicyFile.model_fields | ProfileEntry.model_fields if f"`{key}" not in MANUAL
    ] == []


def test_the_manuals_policy_loads(tmp_path, monkeypatch):
    text, *_ = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    for name in re.findall(r"_env: (\w+)", text):
        monkeypatch.setenv(name, "k8Zq1vPw93LmXa7TqVb52nRt7Yw0cHs4")
    (tmp_path / "p.yaml").write_text(text)
    assert list(load_policy(tmp_path / "p.yaml").tasks) == ["nightly"]
