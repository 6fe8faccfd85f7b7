# yaml-language-server: $schema=policy.schema.json
#
# An agent that shops on one site. Put your shop, payment page and model in place of the .example names.
#
#   outgate check --policy policies/shopping.yaml --profile buy https://shop.example/cart
version: 1

groups:
  fonts: [https://fonts.googleapis.com, https://fonts.gstatic.com]
  shop-assets: ["*.shopcdn.example", "group:fonts"]   # a rule that starts with * needs quotes

profiles:
  # Compares products. It can send no form.
  compare:
    origins: [shop.example]
    assets: ["group:shop-assets"]
    unscanned: [https://api.model.example]   # the model has to see what the agent read
    mode: read-anonymous

  # Fills a cart and checks out, with a person on call for each purchase.
  buy:
    origins:
      - shop.example
      - {origin: "https://pay.example", methods: [GET, POST], paths: ["/checkout/*"]}
    assets: ["group:shop-assets"]
    unscanned: [https://api.model.example]
    flows:
      - {from: shop.example, to: "https://pay.example"}   # the order's text may reach the payment page
    public_forms:
      - {origin: shop.example, paths: ["/reviews*"]}      # keeps account details out of a public review
    approvals: true
    ttl_seconds: 1800
    # credentials: [shop-login]

# The agent types a placeholder, and Outgate puts in the password at this origin alone.
# credentials:
#   shop-login: {origin: "https://shop.example", value_env: SHOP_PASSWORD}

# Make a decoy with `outgate canary new`, and plant it where only a hijacked agent would look.
# canaries:
#   - {name: decoy-card, value_env: DECOY_CARD}
