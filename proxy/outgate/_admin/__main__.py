"""Prints the OpenAPI document: `python -m outgate._admin > docs/openapi.json`."""

import json

from outgate._admin.app import openapi

print(json.dumps(openapi(), indent=1))
