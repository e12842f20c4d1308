"""An HTTP proxy that tunnels to one loopback server, and to nothing else."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class _Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        head = b"".join(iter(lambda: self.rfile.readline().rstrip(b"\n") or b"\r", b"\r")).decode()
        self.server.heads.append(head)
        target = self.server.target
        if not head.startswith(f"CONNECT {target.netloc} "):
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        with suppress(OSError), socket.create_connection((target.hostname, target.port)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (end := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[end].sendall(data)


@contextmanager
def proxy_to(url, tls=None):
    """Yields the proxy's `host:port`, and a list that gathers the head of each request to it."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as server:
        server.daemon_threads, server.target, server.heads = True, urlsplit(url), []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", server.heads
        finally:
            server.shutdown()
