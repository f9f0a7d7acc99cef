"""nginx with TLS and path prefixes, in front of servers on this machine."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.services import need
from tests.services.http_front import _make_certificate
from tests.support import eventually

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    log_format served '$upstream_addr $status $request $http_referer';
    access_log access.log served;
    {temporary}
    {upstreams}
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate certificate.pem;
        ssl_certificate_key key.pem;
        {locations}
        location / {{ return 404; }}
    }}
}}
"""
TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def tls_proxy(folder, prefixes):
    """Gives its URL. Each prefix has the URLs that take turns to answer. See `access.log`."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    need(program, "needs nginx (install the system's package)")
    _make_certificate(folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    upstreams, locations = "", ""
    for number, (prefix, urls) in enumerate(prefixes.items()):
        servers = "".join(f"server {url.removeprefix('http://')};" for url in urls)
        upstreams += f"upstream workers{number} {{ {servers} }}"
        locations += f"location {prefix} {{ proxy_pass http://workers{number}/; }}"
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in TEMPORARY)
    config = CONFIG.format(port=port, upstreams=upstreams, locations=locations, temporary=temporary)
    (folder / "nginx.conf").write_text(config)
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            eventually((folder / "nginx.pid").exists, 20)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()
