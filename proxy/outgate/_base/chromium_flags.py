"""The flags that keep Chromium from sending UDP, which no proxy sees."""

NO_WAY_ROUND = (
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the headless shell's name for it
)
