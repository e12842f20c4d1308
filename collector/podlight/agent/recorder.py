"""Gives assembled lines their origin, counts them, and hands them and their facts to the spool."""

import functools
import logging
import re

import msgspec

from podlight.agent.counters import Counters
from podlight.agent.lines.assembly import Assembled
from podlight.agent.lines.framing import Signal
from podlight.agent.logs.log import ContainerLog
from podlight.agent.logs.policy import ShippingPolicy
from podlight.agent.ship.delivery import DeliveryTracker, place_of
from podlight.agent.spool.batcher import Batcher
from podlight.config.agent import Agent
from podlight.model.attempt import AttemptId
from podlight.model.facts import Body, ConsoleBody, Fact
from podlight.model.facts.pod import PodRef
from podlight.model.facts.task import Ended
from podlight.model.metrics import agent as metrics
from podlight.model.origin import Origin
from podlight.stores.writing import LineBlock

logger = logging.getLogger(__name__)

MAX_FACT_BYTES = 64 << 10
_decode_body = msgspec.json.Decoder(ConsoleBody).decode


class Recorder:
    def __init__(
        self, settings: Agent, intake: Batcher, tallies: DeliveryTracker, counters: Counters
    ) -> None:
        self._patterns = [re.compile(pattern) for pattern in settings.redact]
        self._intake = intake
        self._tallies = tallies
        self._counters = counters

    def begin(self, treatment: ShippingPolicy, now: float) -> None:
        """A task's container has a stretch from its start to its end, even if it prints nothing."""
        if treatment.origin.attempt:
            self._tallies.open(treatment.origin, now).expects_end = True

    def record(
        self, log: ContainerLog, treatment: ShippingPolicy, assembled: Assembled, now: float
    ) -> None:
        install = (treatment.origin.install,)
        if assembled.signals or any(assembled.lines):
            log.state.announced = True
        if assembled.corrupt:
            self._counters.add(metrics.CORRUPT_RECORDS, install, assembled.corrupt)
        withheld = log.withheld
        runs = []
        for attempt, lines in assembled.lines.items():
            origin = _origin_of(treatment.origin, attempt) if attempt else treatment.origin
            tally = self._tallies.open(origin, now) if origin.attempt else None
            if withheld:
                self._explain(log, withheld)
                self._counters.add(metrics.LINES_WITHHELD, (*install, withheld), len(lines))
                if tally:
                    self._tallies.withhold(tally, withheld, len(lines))
                continue
            run = LineBlock.within(origin, lines.times, lines.data, lines.starts, lines.sizes)
            if self._patterns:
                texts = [self._redact(text.decode()).encode() for text in run.texts]
                run = LineBlock(origin, run.times, texts)
            runs.append(run)
            if tally:
                tally.lines += len(run)
                tally.size += run.size
        if runs:
            self._counters.add(metrics.LINES_READ, install, sum(map(len, runs)))
            self._counters.add(metrics.BYTES_READ, install, sum(run.size for run in runs))
            self._intake.add_lines(runs)
        for signal in assembled.signals:
            self._take_signal(log, treatment, signal, now)

    def note_gap(self, treatment: ShippingPolicy) -> None:
        self._counters.add(metrics.GAPS, (treatment.origin.install,))
        for tally in self._tallies.at(place_of(treatment.origin)):
            if not tally.read:
                self._tallies.mark_gap(tally)

    def end(self, log: ContainerLog, treatment: ShippingPolicy) -> None:
        if (log.state.headless and treatment.origin.attempt) or log.tailer.unreadable:
            self.note_gap(treatment)
        for tally in self._tallies.at(place_of(treatment.origin)):
            self._tallies.close(tally)

    def report(self, origin: Origin, body: Body, at: float) -> None:
        pod = PodRef(origin.namespace, origin.pod, origin.pod_uid, origin.node)
        fact = Fact(install=origin.install, at=at, pod=pod, attempt=origin.attempt, body=body)
        self._intake.add_fact(fact)

    def _take_signal(
        self, log: ContainerLog, treatment: ShippingPolicy, signal: Signal, now: float
    ) -> None:
        dedicated = treatment.console == "dedicated"
        if signal.head.kind == "hello":
            log.state.headless &= not (dedicated and signal.head.attempt)
            return
        if not signal.head.attempt or len(signal.payload) > MAX_FACT_BYTES:
            return
        try:
            body = _decode_body(signal.payload)
        except (msgspec.DecodeError, RecursionError):
            return
        origin = (
            treatment.origin if dedicated else _origin_of(treatment.origin, signal.head.attempt)
        )
        tally = self._tallies.open(origin, now)
        tally.expects_end = True
        if isinstance(body, Ended):
            body = msgspec.structs.replace(body, error=self._redact(body.error))
            if not dedicated or not log.described:
                tally.expects_end = False
                self._tallies.close(tally)
        self.report(origin, body, signal.time / 1e9)

    def _redact(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub("***", text)
        return text

    def _explain(self, log: ContainerLog, reason: str) -> None:
        if reason == "unmasked" and not log.explained:
            log.explained = True
            logger.warning(
                "the lines of %s/%s, container %s, are withheld, as they can bypass Airflow's"
                " masker: install the plugin there (for an operator's pod, relay them with"
                " get_logs), or set ship_unmasked",
                log.id.namespace,
                log.id.pod,
                log.id.container,
            )


@functools.lru_cache(maxsize=4096)
def _origin_of(console: Origin, attempt: AttemptId) -> Origin:
    return msgspec.structs.replace(console, component="task", attempt=attempt)
