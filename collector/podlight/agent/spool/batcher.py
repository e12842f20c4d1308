"""Routes lines to their install's lanes, and facts to theirs."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from podlight.agent.ship.exporter_link import FactsCodec
from podlight.agent.spool.batch import Header, pack, producer_of, split_by_window
from podlight.agent.spool.queues import FACTS, QueueId
from podlight.agent.spool.spool import Spool
from podlight.config.settings import Settings
from podlight.model.facts import Fact
from podlight.model.origin import Origin
from podlight.stores.writers import open_codec
from podlight.stores.writing import Codec, LineBlock

BUSY_BYTES = 64 << 10
"""A container that gives this much at once gets batches of its own, so that it delays no other."""
_NOWHERE = Origin("", "", "", "", "other")
_encode = msgspec.json.Encoder().encode


class Batcher:
    def __init__(self, settings: Settings, spool: Spool) -> None:
        self._settings = settings
        self._spool = spool
        self._gathered: defaultdict[tuple[QueueId, int, str, str], list[LineBlock]] = defaultdict(
            list
        )
        self._busy: dict[str, bool] = {}
        self._facts: list[bytes] = []
        self.codecs = functools.cache(self._open_codecs)

    def add_lines(self, runs: Sequence[LineBlock]) -> None:
        """Take one container's runs."""
        origin = runs[0].origin
        producer = producer_of(origin)
        busy = self._busy.setdefault(
            producer,
            sum(run.size for run in runs) >= BUSY_BYTES
            or sum(self._spool.waiting[run.origin] for run in runs) > self._spool.quiet_bytes,
        )
        for lane_id in self.codecs(origin.install):
            # Once it has a queue it stays there until that is empty, which keeps its order.
            apart = busy or (origin.namespace, producer) in self._spool.lane(lane_id).queues
            for run in runs:
                for window, part in split_by_window(run):
                    self._gathered[lane_id, window, origin.namespace, producer * apart].append(part)

    def add_fact(self, fact: Fact) -> None:
        if self._settings.agent.exporter_url:
            self._facts.append(_encode(fact))

    def flush(self, now: float) -> None:
        """Encode what has gathered, and spool it."""
        if self._facts:
            run = LineBlock(_NOWHERE, np.arange(len(self._facts)), self._facts)
            self._gathered[FACTS, 0, "", ""].append(run)
            self._facts = []
        for (lane_id, window, _, producer), runs in self._gathered.items():
            codecs = self.codecs(lane_id.install)
            codec, lane = codecs[lane_id], self._spool.lane(lane_id)
            for shares, body in pack(codec, runs, lane.lowered_limit or codec.batch_bytes):
                header = Header(
                    order=(window, self._spool.numbered),
                    producer=producer,
                    shares=shares,
                    spooled_at=now,
                    store=lane_id.store,
                    recipe=codec.recipe,
                    siblings=tuple(sibling.store for sibling in codecs),
                )
                self._spool.add(lane, header, body)
        self._gathered.clear()
        self._busy.clear()

    def _open_codecs(self, install: str) -> dict[QueueId, Codec]:
        """The lanes that the settings give *install*, each with its codec."""
        if install == FACTS.install:
            return {FACTS: FactsCodec()} if self._settings.agent.exporter_url else {}
        if self._settings.installs and install not in self._settings.installs:
            return {}
        stores = self._settings.resolve_install(install).stores()
        return {QueueId(install, kind): open_codec(store) for kind, store in stores.items()}
