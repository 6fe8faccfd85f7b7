"""The policy's JSON Schema, for editors: `python -m outgate._config.schema > policies/policy.schema.json`."""

import json
from typing import Any

from outgate._config.models import AlertsSection, EventsSection, NetworkSection, PolicyFile


def policy_schema() -> dict[str, Any]:
    schema = PolicyFile.model_json_schema()
    models = schema["$defs"]
    sections = (models[each.__name__] for each in (NetworkSection, AlertsSection, EventsSection))
    for section in (schema, *sections):
        for key in section["properties"].values():
            _allow_empty(key)
    # YAML reads an unquoted card number as a number, and Outgate takes it as it was typed.
    for name in ("CanaryEntry", "CredentialEntry"):
        models[name]["properties"]["value"]["anyOf"].append({"type": "number"})
    for model in (schema, *models.values()):
        for key in model.get("properties", {}).values():
            key.pop("title", None)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Outgate policy"}


def _allow_empty(key: dict[str, Any]) -> None:
    if "$ref" in key:
        key["anyOf"] = [{"$ref": key.pop("$ref")}, {"type": "null"}]
        key.pop("default")
    elif "type" in key:
        key["type"] = [key["type"], "null"]


if __name__ == "__main__":
    print(json.dumps(policy_schema(), indent=2, sort_keys=True))
