"""Real servers that the lab's own cannot stand in for."""

import subprocess

from tests.support.programs import free_port, needs, start

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; client_max_body_size 0; large_client_header_buffers 8 128k;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl http2;
        ssl_certificate site.pem; ssl_certificate_key site.pem;
        location / {{
            proxy_pass http://127.0.0.1:{backend};
            proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off;
            proxy_set_header Host $http_host;
            proxy_set_header X-Protocol $server_protocol;
            proxy_set_header X-Connection $connection;
        }}
    }}
}}
"""


def start_http2_site(lab, folder, host):
    """A lab site behind nginx. Each request that it records has `x-protocol` and `x-connection` headers."""
    nginx = needs("nginx")
    site, port = lab.site(host, tls=False, granted=False), free_port()
    (folder / "site.pem").write_bytes(lab.ca.issue([host, f"*.{host}"]))
    (folder / "nginx.conf").write_text(_NGINX.format(port=port, backend=site.port))
    start([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port=port)
    site.scheme, site.port = "https", port
    lab.grant([host, f"*.{host}"], port)
    return site


def start_redis(folder, port=None):
    """Returns the URL and the process."""
    port = port or free_port()
    command = [needs("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder]
    return f"redis://127.0.0.1:{port}/0", start(command, port=port, stdout=subprocess.DEVNULL)
