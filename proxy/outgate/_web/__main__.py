"""Prints the OpenAPI document: `python -m outgate._web > docs/openapi.json`."""

import json

from outgate._web.app import openapi

print(json.dumps(openapi(), indent=1))
