"""The flags that Chromium needs behind Outgate, whichever program starts it."""

CHROMIUM_FLAGS = (
    # No proxy sees UDP.
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the headless shell's name for it
    # Chromium never connects to port 1, so it stops asking Google about each form. A `--disable-features`
    # would do too, but would replace the launcher's own.
    "--autofill-server-url=http://127.0.0.1:1/",
)
