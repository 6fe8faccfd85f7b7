# yaml-language-server: $schema=../../../policies/policy.schema.json
#
# Outgate reloads this file when you save it. docs/policy.md explains every key.
version: 1

canaries:
  - {name: decoy, value_env: DECOY}

profiles:
  example:
    origins: [example.com]

tasks:
  agent: {profile: example, token_env: AGENT_TOKEN}
