"""Sends each route its report when that falls due. After an outage, only the latest goes out."""

from datetime import datetime, tzinfo

from cronsim import CronSim, CronSimError

from podlight.config.settings import Settings
from podlight.ledger.writer import Ledger
from podlight.model.errors import PodlightError
from podlight.tracker.periods import WEEK, Period, go_back
from podlight.tracker.scope import scope_route
from podlight.tracker.sending import RouteClient
from podlight.tracker.storage import keep_first_time, read_time, write_time


def find_due(schedule: str, sent_at: float, now: float, zone: tzinfo) -> Period | None:
    """Return the period that ends at the latest time due: a week, or since the time before it."""
    due = None
    for moment in CronSim(schedule, datetime.fromtimestamp(sent_at, zone)):
        if moment.timestamp() > now:
            break
        # In the hour that the clock repeats, the next time by the clock may have passed.
        due = moment if moment.timestamp() > sent_at else due
    if not due:
        return None
    until, before = due.timestamp(), next(CronSim(schedule, due, reverse=True), due)
    return Period(min(go_back(until, WEEK, zone), before.timestamp()), until)


class ReportScheduler:
    """Posts each route's report to the outbox, once for each time in its schedule."""

    def __init__(self, settings: Settings, ledger: Ledger, sender: RouteClient) -> None:
        self._settings = settings
        self._ledger = ledger
        self._sender = sender
        self._zone = settings.tracker.load_zone()
        self._first = 0
        self._started_at = ledger.clock()
        self.routes = {name: one for name, one in settings.tracker.routes.items() if one.report}
        for name, route in self.routes.items():
            try:
                CronSim(route.schedule, datetime.now(self._zone))
            except CronSimError as error:
                where = f"tracker.routes.{name}.schedule"
                raise PodlightError(f"wrong configuration: {where}: {error}") from None
            with ledger.write() as transaction:
                keep_first_time(transaction, f"report/{name}")

    def run(self) -> None:
        """A report waits a moment for its last attempts and, after a start, for agents' spools."""
        now = self._ledger.clock()
        if (settled_to := now - self._settings.tracker.gather_seconds) < self._started_at:
            return
        # One report that cannot be built must not hold back the routes after it.
        names = list(self.routes)
        self._first = (self._first + 1) % max(len(names), 1)
        for name in names[self._first :] + names[: self._first]:
            route = self.routes[name]
            with self._ledger.read() as connection:
                sent_at = read_time(connection, f"report/{name}")
                if not (period := find_due(route.schedule, sent_at, settled_to, self._zone)):
                    continue
                # These bring NumPy and Jinja, which most exporters need once a week or never.
                from podlight.tracker.report.building import build_report
                from podlight.tracker.report.rendering import write_message

                report = build_report(connection, self._settings, scope_route(route), period, now)
            message = write_message(report)
            with self._ledger.write() as transaction:
                self._sender.post(transaction, name, message)
                write_time(transaction, f"report/{name}", period.until)
