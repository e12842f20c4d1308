"""The agent's `/metrics`, `/healthz` and `/readyz`."""

from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from podlight.model.metrics import Sample
from podlight.net.exposition import CONTENT_TYPE, render


def make_app(
    cluster: str,
    samples: Callable[[], Iterable[Sample]],
    is_ready: Callable[[], bool],
    is_alive: Callable[[], bool],
) -> WSGIApplication:
    probes = {"/readyz": is_ready, "/healthz": is_alive}

    def app(request: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
        status, body = "404 Not Found", b""
        if request["PATH_INFO"] == "/metrics":
            status, body = "200 OK", render(samples(), {"cluster": cluster})
        elif probe := probes.get(request["PATH_INFO"]):
            status = "200 OK" if probe() else "503 Service Unavailable"
        respond(status, [("Content-Type", CONTENT_TYPE)])
        return [body]

    return app
