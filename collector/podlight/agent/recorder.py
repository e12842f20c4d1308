"""Gives assembled lines their origin, counts them, and hands them and their facts to the spool."""

import functools
import logging

import msgspec

from podlight.agent.errors import ErrorReporter
from podlight.agent.lines.assembly import Assembled
from podlight.agent.lines.framing import ControlRecord
from podlight.agent.lines.redaction import JSON_WEB_TOKEN, Redactor
from podlight.agent.logs.log import ContainerLog, LogPhase
from podlight.agent.logs.policy import ShippingPolicy
from podlight.agent.ship.delivery import DeliveryTracker, place_of
from podlight.agent.spool.batcher import Batcher
from podlight.config.agent import Agent
from podlight.model.attempt import AttemptId
from podlight.model.code_samples import redact_names
from podlight.model.facts import Body, ConsoleBody, Fact
from podlight.model.facts.launch import Relayed
from podlight.model.facts.pod import PodRef
from podlight.model.facts.stacks import Profiled, StackSampled
from podlight.model.facts.task import Ended, Started
from podlight.model.metrics import agent as metrics
from podlight.model.origin import Origin
from podlight.net.exposition import MemoryCounters
from podlight.stores.writing import LineBlock

logger = logging.getLogger(__name__)

MAX_FACT_BYTES = 64 << 10
MAX_OPEN_ATTEMPTS = 10_000
"""Past this many attempts at once on one console, lines of further ones are the console's own."""
_RUN_TASKS = ("task", "worker", "scheduler")
_decode_body = msgspec.json.Decoder(ConsoleBody).decode


def parse_fact(payload: bytes) -> ConsoleBody | None:
    """Return the body of a fact that a console holds, or None if it is not a valid one."""
    try:
        body: ConsoleBody | None = _decode_body(payload) if len(payload) <= MAX_FACT_BYTES else None
        msgspec.msgpack.encode(body)  # It refuses an integer that no ledger could hold.
    except (msgspec.DecodeError, ValueError, OverflowError, RecursionError):
        return None
    return body


class Recorder:
    """It opens and closes each attempt's segment of a log. Its times are the wall clock's."""

    def __init__(
        self,
        settings: Agent,
        batcher: Batcher,
        deliveries: DeliveryTracker,
        counters: MemoryCounters,
        errors: ErrorReporter,
    ) -> None:
        self._redactor = Redactor(settings.redact)
        self._patterns = settings.redact
        self._batcher = batcher
        self._deliveries = deliveries
        self._counters = counters
        self._errors = errors

    @functools.cached_property
    def _redactor_without_plugin(self) -> Redactor:
        return Redactor((JSON_WEB_TOKEN, *self._patterns))

    def begin(self, log: ContainerLog, policy: ShippingPolicy, wall: float) -> None:
        """Admit a log. A task's container has a segment from then on, even if it prints nothing."""
        log.admit()
        if policy.origin.attempt and log.phase is not LogPhase.ENDED:
            self._deliveries.open(policy.origin, wall).expects_end = True

    def record(
        self, log: ContainerLog, policy: ShippingPolicy, assembled: Assembled, wall: float
    ) -> None:
        install = (policy.origin.install,)
        if assembled.corrupt:
            self._counters.add(metrics.CORRUPT_RECORDS, install, assembled.corrupt)
        if withheld := log.withheld_reason():
            self._withhold(log, withheld)
        else:
            log.ship()
        may_print_token = not log.has_plugin and policy.origin.component in _RUN_TASKS
        redactor = self._redactor_without_plugin if may_print_token else self._redactor
        blocks = []
        for attempt, lines in assembled.lines.items():
            origin = (self._find_origin(policy, attempt) if attempt else None) or policy.origin
            stats = self._deliveries.open(origin, wall) if origin.attempt else None
            if withheld:
                self._counters.add(metrics.LINES_WITHHELD, (*install, withheld), len(lines))
                if stats:
                    self._deliveries.withhold(stats, withheld, len(lines))
                continue
            redactor.redact_lines(lines)
            block = LineBlock.within(origin, lines.times, lines.data, lines.starts, lines.sizes)
            blocks.append(block)
            if stats:
                stats.lines += len(block)
                stats.size += block.size
        if blocks:
            self._counters.add(metrics.LINES_READ, install, sum(map(len, blocks)))
            self._counters.add(metrics.BYTES_READ, install, sum(block.size for block in blocks))
            self._batcher.add_lines(blocks)
            if log.tailer.behind:
                log.size_next_read(self._batcher.estimate_batches(blocks))
        for record in assembled.controls:
            if record.head.kind == "fact":
                with self._errors.confine("fact", log.id):
                    self._record_fact(log, policy, record, wall)

    def note_gap(self, policy: ShippingPolicy) -> None:
        self._counters.add(metrics.GAPS, (policy.origin.install,))
        for stats in self._deliveries.at(place_of(policy.origin)):
            if not stats.read:
                self._deliveries.mark_gap(stats)

    def end(self, log: ContainerLog, policy: ShippingPolicy) -> None:
        log.end()
        if (log.may_lack_start and policy.origin.attempt) or log.tailer.unreadable:
            self.note_gap(policy)
        for stats in self._deliveries.at(place_of(policy.origin)):
            self._deliveries.close(stats)

    def report(self, origin: Origin, body: Body, at: float) -> None:
        pod = PodRef(origin.namespace, origin.pod, origin.pod_uid, origin.node)
        fact = Fact(install=origin.install, at=at, pod=pod, attempt=origin.attempt, body=body)
        self._batcher.add_fact(fact)

    def _find_origin(self, policy: ShippingPolicy, attempt: AttemptId) -> Origin | None:
        """Return an attempt's origin on a console, or None if that has too many already."""
        if policy.console == "dedicated":
            return policy.origin
        origin = _origin_of(policy.origin, attempt)
        known = self._deliveries.find(origin)
        return (
            origin
            if known or self._deliveries.count_at(place_of(origin)) < MAX_OPEN_ATTEMPTS
            else None
        )

    def _record_fact(
        self, log: ContainerLog, policy: ShippingPolicy, record: ControlRecord, wall: float
    ) -> None:
        origin = self._find_origin(policy, record.head.attempt) if record.head.attempt else None
        if not origin or not (body := parse_fact(record.payload)):
            self._counters.add(metrics.INVALID_FACTS, (policy.origin.install,))
            return
        # Only these two say that the attempt runs here. A scheduler prints `Launched` for others.
        if isinstance(body, Started | Ended):
            stats = self._deliveries.open(origin, wall)
            ends_with_container = policy.console == "dedicated" and log.described
            stats.expects_end = isinstance(body, Started) or ends_with_container
            if not stats.expects_end:
                self._deliveries.close(stats)
        redact = self._redactor.redact_text
        if isinstance(body, Ended):
            frames = tuple(map(redact, body.error_frames))
            body = msgspec.structs.replace(body, error=redact(body.error), error_frames=frames)
        elif isinstance(body, Relayed):
            body = msgspec.structs.replace(body, last_lines=tuple(map(redact, body.last_lines)))
        elif isinstance(body, StackSampled | Profiled):
            body = redact_names(body, redact)
        self.report(origin, body, record.time / 1e9)

    def _withhold(self, log: ContainerLog, reason: str) -> None:
        # A sidecar is withheld in every task's pod, so only its attempt's log says so.
        if reason == "unmasked" and log.phase is not LogPhase.WITHHOLDING:
            logger.warning(
                "the lines of %s, are withheld, as they can bypass Airflow's masker: install the"
                " plugin there (for an operator's pod, relay them with get_logs), or set"
                " ship_unmasked",
                log.id,
            )
        log.withhold()


@functools.lru_cache(maxsize=4096)
def _origin_of(console: Origin, attempt: AttemptId) -> Origin:
    return msgspec.structs.replace(console, component="task", attempt=attempt)
