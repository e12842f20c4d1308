"""The exporter as one more store, whose lines are facts."""

from collections.abc import Collection, Sequence

from isal import igzip_lib

from podlight.config.agent import Agent
from podlight.config.base import Endpoint
from podlight.model.errors import PodlightError
from podlight.net.client import Client
from podlight.stores.retrying import retry_error, retry_status
from podlight.stores.writing import Accepted, LineBlock, SendResult, TooLarge


class FactsCodec:
    max_line_bytes = 1 << 20
    batch_bytes = 250_000
    recipe = "facts"

    def overhead(self, run: LineBlock) -> int:
        return 1

    def encode(self, runs: Sequence[LineBlock]) -> bytes:
        data = b"\n".join(text for run in runs for text in run.texts)
        return igzip_lib.compress(data, 1, igzip_lib.COMP_GZIP)

    def uncompressed_size(self, body: bytes) -> int:
        return int.from_bytes(body[-4:], "little")

    def decode(self, body: bytes) -> tuple[list[int], list[bytes]]:
        texts = _unzip(body).split(b"\n")
        return list(range(len(texts))), texts


class FactsSender:
    def __init__(self, settings: Agent) -> None:
        endpoint = Endpoint(url=settings.exporter_url, token_file=settings.exporter_token_file)
        self._client = Client(endpoint)

    def send(self, body: bytes, lines: int) -> SendResult:
        headers = {"Content-Type": "application/x-ndjson"}
        try:
            reply = self._client.request("POST", "/v1/facts", body=_unzip(body), headers=headers)
        except PodlightError as error:
            return retry_error(error)
        if reply.status == 204:
            return Accepted()
        problem = f"{self._client.url} answered {reply.status} {reply.reason}"
        if reply.status == 413:
            return TooLarge(problem)
        return retry_status(reply.status, problem, reply.headers.get("Retry-After", ""))

    def confirm(self, receipts: Collection[int]) -> set[int]:
        return set(receipts)


def _unzip(body: bytes) -> bytes:
    return igzip_lib.decompress(body, igzip_lib.DECOMP_GZIP)
