# yaml-language-server: $schema=policy.schema.json
#
# An agent that works in a company's own applications. Put your hosts and ranges in place of these.
#
#   outgate check --policy policies/intranet.yaml --profile helpdesk https://wiki.corp.example/
version: 1

network:
  # A private address is refused unless an entry names both the host and the address.
  # The task's scope has to admit the origin as well.
  allow_private:
    - hosts: [wiki.corp.example, tickets.corp.example, sso.corp.example]
      addresses: [10.1.0.0/16]
    - hosts: [localhost]
      addresses: ["127.0.0.1:3000", "[::1]:3000"]   # one port, not all of this machine
  # resolvers: [10.1.0.2]       # by default, the system's
  # upstream_ca: corp-ca.pem    # your company's root, trusted beside the public ones

profiles:
  # Answers tickets from the wiki. Wiki text may go into a ticket, but a ticket's text may not go back.
  helpdesk:
    origins:
      - https://tickets.corp.example
      - https://sso.corp.example
      - {origin: "https://wiki.corp.example", methods: [GET, HEAD]}
    flows:
      - {from: "https://wiki.corp.example", to: "https://tickets.corp.example"}

  # Tests an application on this machine.
  local-app:
    origins: ["http://localhost:3000"]   # plain HTTP is always spelled out
