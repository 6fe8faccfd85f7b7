# yaml-language-server: $schema=policy.schema.json
#
# Every key of a policy but the single limits. All are optional, and docs/policy.md explains each.
# It loads as it stands: keys that need a secret or a file of yours are commented out.
# Any `value`, `url`, `secret`, `token` or `headers` can be given as `..._env` or `..._file` instead.
version: 1

network:
  resolvers: []                          # such as ["10.1.0.2", "127.0.0.1:5353"]; empty means the system's
  allow_private:
    - hosts: [wiki.corp.example, "*.dev.corp.example"]
      addresses: [10.1.0.0/16, "127.0.0.1:3000"]
  # upstream_ca: corp-ca.pem             # paths are relative to this file
  # parent_proxy: {url_env: CORP_PROXY, resolve: local}

limits:
  request_body_bytes: 33554432           # policy.schema.json lists the rest, with their defaults

alerts:
  # console_url: https://outgate.corp.example   # alerts link to the console there
  webhooks:
    # - {url: "https://hooks.example/outgate", secret_env: HOOK_SECRET, events: [canary, taint, approval]}
    # - {url_env: SLACK_WEBHOOK, format: slack}

events:                                  # for a SIEM: see docs/siem.md
  format: json                           # or ocsf, on standard output
  # otlp: {url: "http://collector:4318", headers_env: OTLP_HEADERS, format: ocsf}

groups:
  fonts: [https://fonts.googleapis.com, https://fonts.gstatic.com]
  static: ["*.cdn.example", "group:fonts"]

deny:                                    # wins over every scope and approval
  origins: [paste.example, {origin: shop.example, paths: ["/admin/*"]}]
  # lists: [blocked-hosts.txt]           # hosts files, or one name to a line

canaries:                                # watched in every task
  - {name: decoy-key, value: h4Tn8WqZ2xLc7VbK5rMd, home: "https://wiki.corp.example"}

credentials:
  # shop-login: {origin: "https://shop.example", value_file: shop-password.txt, fields: [pin]}
  # shop-code: {origin: "https://shop.example", type: totp, value_env: SHOP_TOTP_SEED}
  # wiki-login:
  #   origin: https://wiki.corp.example
  #   value_command: [vault, kv, get, -field=password, secret/wiki]
  #   command_env: [VAULT_ADDR, VAULT_TOKEN]
  #   refresh_seconds: 60
  #   timeout_seconds: 10

risks:                                   # tried before the built-in classes: see docs/approvals.md
  - {class: purchase, origin: shop.example, methods: [POST], paths: ["/api/v2/commit"]}
  - {class: delete, fields: ["op=purge"]}

profiles:
  # Every scope key. Those that are not lists of rules have their defaults.
  full:
    origins:
      - shop.example                     # HTTPS on 443, the host and its subdomains
      - "*.partner.example"              # subdomains only
      - shop.example:8443                # as the first, on that port
      - https://wiki.corp.example        # exactly this origin
      - http://legacy.example:8080       # plain HTTP is always spelled out
      - {origin: docs.example, methods: [GET], paths: ["/manual/*"]}
    assets: ["group:static"]
    unscanned:
      - {origin: "https://api.model.example", methods: [POST], paths: ["/v1/messages"]}
    mode: action                         # or read-anonymous, or read-signed-in
    reads:                               # POSTs that read-signed-in lets through
      - {origin: shop.example, paths: ["/api/search"], fields: ["op=list"]}
    enforce: true                        # false alerts where it would refuse
    taint: block                         # or alert, or ignore
    taint_covers: words                  # or copies, or everything
    private: [wiki.corp.example]         # even with no sign-in
    public: [docs.example]               # even when signed in
    flows:
      - {from: "https://wiki.corp.example", to: shop.example}
      - {from: mail.example, to: {origin: shop.example, methods: [POST], paths: ["/verify"]}, only: codes}
    public_forms:
      - {origin: shop.example, paths: ["/reviews/*"]}
    page_exemptions: true
    own_text: []                         # the user's own words, such as a delivery address
    canaries: []                         # watched in these tasks only
    on_leak: freeze                      # or block
    approvals: false
    sensitive_fields: human              # or allow
    credentials: []                      # such as [shop-login]
    downloads: false
    service_workers: false
    ttl_seconds: 3600
    listener: false                      # or auto, or "127.0.0.1:8100"
    allow_from: []                       # such as [10.2.0.0/24]

tasks:                                   # standing tasks; most tasks come from the admin API
  # nightly: {profile: full, mode: read-anonymous, token_env: NIGHTLY_TOKEN}
