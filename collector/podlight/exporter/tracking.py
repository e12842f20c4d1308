"""Runs the tracker in the exporter."""

from collections.abc import Callable, Iterator

from podlight.config.settings import Settings
from podlight.exporter.ingest import AttemptProcessor
from podlight.exporter.metrics.self_metrics import SelfMetrics
from podlight.exporter.outbox import OutboxDispatcher
from podlight.ledger.writer import Ledger
from podlight.model.metrics import Sample
from podlight.model.metrics import cost as metrics
from podlight.tracker import sending
from podlight.tracker.cost.allocator import SharedPodAllocator
from podlight.tracker.cost.pricing import compose_cost_line
from podlight.tracker.cost.store import BEGAN, CostStore, trim_books
from podlight.tracker.notices.notifier import Notifier
from podlight.tracker.report.schedule import Schedule
from podlight.tracker.storage import keep_first_time


class Tracking:
    def __init__(
        self, settings: Settings, ledger: Ledger, keeper: AttemptProcessor, health: SelfMetrics
    ) -> None:
        tracker = settings.tracker
        self._currency = tracker.prices.currency
        sender = sending.RouteClient(
            tracker.routes, lambda how: health.count(metrics.MESSAGES, how)
        )
        sender.check_routes()
        for outcome in ("sent", "dropped"):
            health.count(metrics.MESSAGES, outcome, 0)
        with ledger.write() as transaction:
            keep_first_time(transaction, BEGAN)
        books = CostStore(tracker)
        meter = SharedPodAllocator(ledger, books, keeper.open_attempts)
        watch = Notifier(settings, ledger, sender, keeper.open_attempts, keeper.open_pods)
        schedule = Schedule(settings, ledger, sender)

        keeper.composers.append(lambda summary: compose_cost_line(summary, tracker.prices))
        keeper.on_change += [books.note_changes, meter.note_changes]
        self.courier = OutboxDispatcher(
            ledger, health, sending.CHANNEL, sender, 1, sending.KEEP_SECONDS
        )
        self.jobs: dict[str, tuple[float, Callable[[], None]]] = {
            "meter": (30, meter.run),
            "books": (120, lambda: trim_books(ledger)),
        }
        """By name, each with its pause in seconds."""
        if watch.routes:
            keeper.on_change.append(watch.note_changes)
            self.jobs["thresholds"] = (5, watch.check_running)
            self.jobs["gathering"] = (1, watch.post_gathered)
        if schedule.routes:
            self.jobs["reports"] = (5, schedule.run)

    def samples(self) -> Iterator[Sample]:
        yield metrics.COST_INFO, (self._currency,), 1
