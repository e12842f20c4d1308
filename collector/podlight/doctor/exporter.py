"""Checks the exporter's pod."""

from collections.abc import Iterator

from podlight.config.settings import Settings
from podlight.doctor.databases import check_databases
from podlight.doctor.findings import Finding, ask_each, try_out
from podlight.doctor.kubernetes import check_token_review, check_watch
from podlight.doctor.routes import check_routes
from podlight.doctor.running import check_running
from podlight.doctor.symptoms import judge_exporter
from podlight.doctor.writing import check_stores
from podlight.exporter.api.access import Access
from podlight.ledger.database import find_url, name_ledger, read_ledger


def check_exporter(settings: Settings, host: str, write: bool) -> Iterator[Finding]:
    exporter, api = settings.exporter, settings.kubernetes
    remedy = "Correct that setting or its Secret: the exporter does not start otherwise."
    yield try_out("access", lambda: _read_tokens(settings), remedy)
    # A SQLite ledger is only where the exporter runs, which then tells of it.
    if not host or exporter.ledger_url or exporter.ledger_url_file:
        remedy = "Start the exporter, which makes it, and check state_dir or exporter.ledger_url."
        yield try_out("ledger", lambda: _open_ledger(settings), remedy)
    if api:
        yield from ask_each(lambda one: check_watch(api, one), ("pods", "events", "nodes"))
        if exporter.agent_accounts:
            yield check_token_review(api, exporter.agent_audience)
    yield from check_stores(settings, write)
    yield from check_databases(settings)
    yield from check_routes(settings)
    yield from check_running("exporter", exporter.listen, host, judge_exporter)


def _read_tokens(settings: Settings) -> str:
    Access(settings)
    return f"it may listen on {settings.exporter.listen}, and its tokens can be read"


def _open_ledger(settings: Settings) -> str:
    with read_ledger(settings):
        return f"{name_ledger(find_url(settings))} can be read"
