"""A real server for a real browser."""

import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager

import uvicorn

from tests.support.building import eventually
from tests.support.postgres import free_port

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
DESKTOP = {"viewport": {"width": 1360, "height": 900}}


@contextmanager
def serving(app):
    """Gives the port, on loopback."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def chromium(playwright):
    """The browser's own toolbar is web pages, which would take a third of the time.

    The flag for that replaces Playwright's, so it repeats those that keep the browser off the network and predictable.
    """
    toolbar = "InitialWebUI,WebUIReloadButton,WebUIOmniboxPopup,WebUIOmniboxAimPopup"
    network = "MediaRouter,OptimizationHints,LensOverlay,NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch"
    pages = "HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,PaintHolding,DestroyProfileOnBrowserClose"
    flags = ["--disable-gpu", f"--disable-features={toolbar},{network},{pages}"]
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextmanager
def behind_tls(port, folder):
    """nginx in front of a port, set up as the manual says. Gives its own port."""
    outer = free_port()
    make_key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1"
    subprocess.run([*make_key.split(), "-keyout", "key.pem", "-out", "cert.pem"], cwd=folder, check=True)
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; {temporary}
            server {{
                listen 127.0.0.1:{outer} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                location / {{
                    proxy_pass http://127.0.0.1:{port};
                    proxy_set_header Host $http_host;
                    proxy_set_header X-Forwarded-Proto $scheme;
                }}
            }}
        }}""")
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            eventually((folder / "nginx.pid").exists)
            yield outer
        finally:
            nginx.terminate()
