"""The origin for `make bench`: TLS nginx on loopback, also reachable through relays that add 40 ms."""

import asyncio
import random
import string
import sys
from contextlib import suppress

from tests.support.programs import free_port, needs, start

HOST = "localhost"
ROUND_TRIP_SECONDS = 0.04
FAR_ORIGINS = 4

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 1000000; root www;
    types {{ text/html html; text/css css; text/javascript js; image/svg+xml svg; image/jpeg jpg; }}
    default_type application/octet-stream;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl http2; listen 127.0.0.1:{other} ssl http2;
        ssl_certificate site.pem; ssl_certificate_key site.pem; ssl_protocols TLSv1.2 TLSv1.3;
        location /seen/ {{ try_files /1k.html =404; }}
        location /new/ {{ default_type text/html; return 200 "{changing}"; }}
    }}
}}
"""
_random = random.Random(1)
_WORDS = ["".join(_random.choices(string.ascii_lowercase, k=_random.randint(2, 9))) for _ in range(20_000)]


def page(size):
    """HTML of about this size, nine tenths of it text that repeats nowhere."""
    paragraphs = (" ".join(_random.choices(_WORDS, k=30)) for _ in range(size // 210 + 1))
    return "".join(f'<p class="text">{text}</p>' for text in paragraphs)[:size]


class Origin:
    def __init__(self, lab, folder):
        self.port, self.other_port = free_port(), free_port()
        self.far_ports = [free_port() for _ in range(FAR_ORIGINS)]
        (folder / "www").mkdir(parents=True)
        for name, content in self._files().items():
            (folder / "www" / name).write_bytes(content.encode() if isinstance(content, str) else content)
        (folder / "site.pem").write_bytes(lab.ca.issue([HOST]))
        changing = "".join(f"<p>{word} $request_id</p>" for word in _WORDS[:22])
        (folder / "nginx.conf").write_text(
            _NGINX.format(port=self.port, other=self.other_port, changing=changing)
        )
        start([needs("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port=self.port)
        start([sys.executable, "-m", __name__, self.port, *self.far_ports], port=self.far_ports[-1])
        lab.dns.set(HOST, "127.0.0.1", ttl=60)
        self.ports = [self.port, self.other_port, *self.far_ports]
        for port in self.ports:
            lab.grant([HOST], port)

    def _files(self):
        files = {"1k.html": page(1024), "100k.html": page(112_000), "1m.html": page(1_120_000)}
        files |= {"5m.html": page(5_000_000), "1m.bin": _random.randbytes(1_000_000)}
        tags = []
        for number in range(100):
            kind = "css" if number < 10 else "js" if number < 30 else "svg"
            filler = " ".join(_random.choices(_WORDS, k=1500))
            url = f"https://{HOST}:{self.far_ports[number % FAR_ORIGINS]}/{number}.{kind}"
            files[f"{number}.{kind}"], tag = {
                "css": (f"/*{filler}*/", f'<link rel="stylesheet" href="{url}">'),
                "js": (f"/*{filler}*/", f'<script defer src="{url}"></script>'),
                "svg": (
                    f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><!--{filler}--></svg>',
                    f'<img src="{url}">',
                ),
            }[kind]
            tags.append(tag)
        return files | {
            "page.html": '<!doctype html><link rel="icon" href="data:,">' + "".join(tags) + page(30_000)
        }


async def _carry(reader, writer):
    loop, queue = asyncio.get_running_loop(), asyncio.Queue()

    async def deliver():
        while True:
            due, data = await queue.get()
            await asyncio.sleep(due - loop.time())
            if not data:
                return writer.close()
            writer.write(data)

    delivering, data = asyncio.create_task(deliver()), True
    while data:
        data = b""
        with suppress(OSError):
            data = await reader.read(256 * 1024)
        queue.put_nowait((loop.time() + ROUND_TRIP_SECONDS / 2, data))
    await delivering


async def _relay(target, ports):
    async def accept(reader, writer):
        await asyncio.sleep(ROUND_TRIP_SECONDS)  # the TCP handshake
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(_carry(reader, far_writer), _carry(far_reader, writer))

    servers = [await asyncio.start_server(accept, "127.0.0.1", port) for port in ports]
    await servers[0].serve_forever()


if __name__ == "__main__":
    asyncio.run(_relay(int(sys.argv[1]), [int(port) for port in sys.argv[2:]]))
