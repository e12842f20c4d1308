"""This module treats the exporter as one more store, whose lines are facts."""

from collections.abc import Sequence

from podlight.config.agent import Agent
from podlight.config.base import Endpoint
from podlight.net.client import Client, HttpReply, describe_reply
from podlight.stores.gzipped import GzipCodec, compress, decompress
from podlight.stores.http_writer import HttpWriter, retry_status
from podlight.stores.writing import Accepted, LineBlock, SendResult, TooLarge


class FactsCodec(GzipCodec):
    """It puts one fact on each line. Only the spool holds them compressed."""

    max_line_bytes = 1 << 20
    batch_bytes = 250_000
    encoding_key = "facts"

    def overhead(self, block: LineBlock) -> int:
        return 1

    def encode(self, blocks: Sequence[LineBlock]) -> bytes:
        return compress(b"\n".join(text for block in blocks for text in block.texts))

    @staticmethod
    def decode(body: bytes) -> tuple[list[int], list[bytes]]:
        texts = decompress(body).split(b"\n")
        return list(range(len(texts))), texts


class FactsWriter(HttpWriter):
    """It posts facts to the exporter."""

    def __init__(self, settings: Agent) -> None:
        endpoint = Endpoint(url=settings.exporter_url, token_file=settings.exporter_token_file)
        super().__init__(Client(endpoint), "/v1/facts", {"Content-Type": "application/x-ndjson"})

    def send(self, body: bytes, lines: int) -> SendResult:
        return super().send(decompress(body), lines)

    def _judge(self, reply: HttpReply, lines: int) -> SendResult:
        if reply.status == 204:
            return Accepted()
        problem = describe_reply(self._client.url, reply.status, reply.data)
        return TooLarge(problem) if reply.status == 413 else retry_status(reply.status, problem)
