"""This module routes lines to their install's queues, and facts to the exporter's."""

from collections import defaultdict
from collections.abc import Container, Sequence

import msgspec
import numpy as np

from podlight.agent.ship.exporter_link import FactsCodec
from podlight.agent.spool.batch import Header, container_of, destination_of, pack, split_by_window
from podlight.agent.spool.queues import FACTS, QueueId, SourceKey
from podlight.agent.spool.spool import Spool
from podlight.config.settings import Settings
from podlight.model.facts import Fact
from podlight.model.origin import Origin
from podlight.stores.registry import open_codec
from podlight.stores.writing import Codec, LineBlock

BUSY_BYTES = 512 << 10
"""A container that gives this much at once gets batches of its own, so that it delays no other.

For less, a request and a file of its own would cost more than its lines do.
"""
_NOWHERE = Origin("", "", "", "", "other")
_encode = msgspec.json.Encoder().encode


class Batcher:
    """It gathers what one round of reading gives, and spools it as few batches as it can."""

    def __init__(self, settings: Settings, spool: Spool) -> None:
        self._settings = settings
        self._spool = spool
        self._gathered: dict[tuple[QueueId, int, SourceKey], list[LineBlock]] = defaultdict(list)
        self._busy: dict[str, bool] = {}
        self._facts: list[bytes] = []
        self._codecs: dict[str, dict[QueueId, Codec]] = {}

    def add_lines(self, blocks: Sequence[LineBlock]) -> None:
        """Take one container's blocks."""
        origin = blocks[0].origin
        own = SourceKey(origin.namespace, destination_of(origin), container_of(origin))
        busy = self._busy.setdefault(
            own.producer,
            sum(block.size for block in blocks) >= BUSY_BYTES
            or sum(self._spool.waiting[block.origin] for block in blocks) > self._spool.quiet_bytes,
        )
        for queue_id in self.codecs(origin.install):
            # Once it has its own source queue it stays there until that is empty, for its order.
            key = own if busy or own in self._spool.open_queue(queue_id).sources else own.shared()
            for block in blocks:
                for window, part in split_by_window(block):
                    self._gathered[queue_id, window, key].append(part)

    def estimate_batches(self, blocks: Sequence[LineBlock]) -> float:
        """Return about how many batches one container's blocks fill, for the store with most."""
        lines, size = sum(map(len, blocks)), sum(block.size for block in blocks)
        largest = max(blocks, key=len)
        codecs = self.codecs(largest.origin.install).values()
        fills = ((size + lines * one.overhead(largest)) / one.batch_bytes for one in codecs)
        return max(fills, default=0)

    def add_fact(self, fact: Fact) -> None:
        if self._settings.agent.exporter_url:
            self._facts.append(_encode(fact))

    def flush(self, now: float) -> None:
        """Encode what has gathered, and spool it."""
        if self._facts:
            block = LineBlock(_NOWHERE, np.arange(len(self._facts)), self._facts)
            self._gathered[FACTS, 0, SourceKey("", "", "")].append(block)
            self._facts = []
        for (queue_id, window, key), blocks in self._gathered.items():
            codecs = self.codecs(queue_id.install)
            codec, queue = codecs[queue_id], self._spool.open_queue(queue_id)
            for counts, body in pack(codec, blocks, queue.lowered_limit or codec.batch_bytes):
                header = Header(
                    order=(window, self._spool.numbered),
                    producer=key.producer,
                    counts=counts,
                    spooled_at=now,
                    store=queue_id.store,
                    encoding_key=codec.encoding_key,
                    all_stores=tuple(other.store for other in codecs),
                )
                self._spool.add(queue, header, body)
        self._gathered.clear()
        self._busy.clear()

    def codecs(self, install: str) -> dict[QueueId, Codec]:
        """Return the queues that the settings give *install*, each with its codec."""
        if install not in self._codecs:
            self._codecs[install] = self._open_codecs(install)
        return self._codecs[install]

    def keep_codecs(self, installs: Container[str]) -> None:
        """Free the codecs of all other installs."""
        self._codecs = {name: one for name, one in self._codecs.items() if name in installs}

    def _open_codecs(self, install: str) -> dict[QueueId, Codec]:
        if install == FACTS.install:
            return {FACTS: FactsCodec()} if self._settings.agent.exporter_url else {}
        if not self._settings.collects_install(install):
            return {}
        stores = self._settings.resolve_install(install).stores()
        return {QueueId(install, kind): open_codec(store) for kind, store in stores.items()}
