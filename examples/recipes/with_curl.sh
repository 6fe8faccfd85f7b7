#!/bin/sh
# outgate run --allow example.com -- sh with_curl.sh https://example.com/
# An empty --noproxy overrules any no_proxy, so that loopback goes through the proxy too.
exec curl --silent --show-error --proxy "${HTTPS_PROXY:?}" --noproxy '' --cacert "${SSL_CERT_FILE:?}" --url "$1"
