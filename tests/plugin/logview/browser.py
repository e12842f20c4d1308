"""Headless Chromium, through the WebDriver protocol. It can reach nothing but loopback."""

import base64
import os
import shutil
from contextlib import contextmanager

import urllib3

from tests.servers.process import run_server
from tests.support.waiting import free_port

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--force-prefers-reduced-motion",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1600,760",
]


def _call(method, url, body=None):
    reply = urllib3.request(method, url, json=body, timeout=180, retries=False)
    assert reply.status == 200, reply.data
    return reply.json()["value"]


class Browser:
    def __init__(self, session_url):
        self._url = session_url

    def open(self, url):
        _call("POST", f"{self._url}/url", {"url": url})

    def run(self, script):
        return _call("POST", f"{self._url}/execute/sync", {"script": script, "args": []})

    def delete_cookies(self):
        command = {"cmd": "Network.clearBrowserCookies", "params": {}}
        _call("POST", f"{self._url}/goog/cdp/execute", command)

    def resize(self, width, height):
        _call("POST", f"{self._url}/window/rect", {"width": width, "height": height})

    def screenshot(self):
        return base64.b64decode(_call("GET", f"{self._url}/screenshot"))


@contextmanager
def open_browser(folder):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert chromium, "install Chromium: Debian's package is chromium"
    assert driver, "install ChromeDriver: Debian's package is chromium-driver"
    flags = [*_FLAGS, f"--user-data-dir={folder / 'profile'}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # As root, Chromium does not start without it.
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with run_server([driver, f"--port={port}"], f"{url}/status", folder):
        options = {"binary": chromium, "args": flags}
        wanted = {"alwaysMatch": {"goog:chromeOptions": options, "timeouts": {"script": 170_000}}}
        session = _call("POST", f"{url}/session", {"capabilities": wanted})["sessionId"]
        try:
            yield Browser(f"{url}/session/{session}")
        finally:
            _call("DELETE", f"{url}/session/{session}")
