"""Outgate, for `mitmdump -s` and `mitmweb -s`. `outgate addon-path` prints where this file is."""


def load(loader: object) -> None:
    try:
        from outgate._server.mitmdump import install

        install()
    except Exception as error:
        # mitmproxy would drop the script, and go on as an open proxy.
        raise SystemExit(f"outgate: the addon did not load: {type(error).__name__}: {error}") from None
