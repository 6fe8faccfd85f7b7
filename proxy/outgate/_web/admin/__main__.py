"""Prints the OpenAPI document: `python -m outgate._web.admin > docs/openapi.json`."""

import json

from outgate._web.admin.app import openapi

print(json.dumps(openapi(), indent=1))
