# yaml-language-server: $schema=policy.schema.json
#
# A first policy. It needs no variable or other file. docs/policy.md explains every key.
#
#   outgate check --policy policies/example.yaml --profile example https://example.com/
#   outgate serve --policy policies/example.yaml
#   outgate task create --profile example
version: 1

groups:
  fonts: [https://fonts.googleapis.com, https://fonts.gstatic.com]

# A decoy that no request may carry, under any disguise. This one is public, so it only shows how a leak
# looks: `outgate canary new` makes your own.
canaries:
  - {name: example-decoy, value: q7Zk2VxR9mLw4TbN8pYc}

profiles:
  example:
    origins: [example.com]    # HTTPS on port 443: this host and its subdomains
    assets: ["group:fonts"]   # a page may load from these, but the agent cannot go there
