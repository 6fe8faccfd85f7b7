# yaml-language-server: $schema=../../../policies/policy.schema.json
#
# Outgate reloads this file when you save it. docs/policy.md explains every key.
version: 1

canaries:
  - {name: decoy, value_env: DECOY}

profiles:
  example:
    origins: [example.com]
    on_leak: block  # the example agent leaks at every start. Take this line out for your own, so that a leak freezes it.

tasks:
  agent: {profile: example, token_env: AGENT_TOKEN}
