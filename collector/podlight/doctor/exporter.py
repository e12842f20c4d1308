"""Checks what the exporter needs: its tokens, its ledger, Kubernetes, the stores and the routes."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from podlight.config.settings import Settings
from podlight.config.tracker import Route
from podlight.doctor.databases import check_databases
from podlight.doctor.findings import (
    Finding,
    abbreviate_names,
    failed,
    map_concurrently,
    passed,
    run_check,
    warned,
)
from podlight.doctor.glue import check_glue
from podlight.doctor.health import check_running, diagnose_exporter
from podlight.doctor.kubernetes import check_collection, check_reviews, check_watch, list_pods
from podlight.doctor.writing import check_stores
from podlight.exporter.api.access import Access
from podlight.ledger.database import find_url, name_ledger, read_ledger
from podlight.model.errors import PodlightError
from podlight.tracker.sending import open_service


def check_exporter(settings: Settings, host: str, write: bool) -> Iterator[Finding]:
    exporter, api = settings.exporter, settings.kubernetes
    remedy = "Correct that setting or its Secret: the exporter does not start otherwise."
    yield run_check("access", lambda: _read_tokens(settings), remedy)
    # A SQLite ledger is only where the exporter runs, which then tells of it.
    if not host or exporter.ledger_url or exporter.ledger_url_file:
        remedy = "Start the exporter, which makes it, and check state_dir or exporter.ledger_url."
        yield run_check("ledger", lambda: _open_ledger(settings), remedy)
    active: set[str] = set()
    if api:
        yield from map_concurrently(lambda one: check_watch(api, one), ("pods", "events", "nodes"))
        if exporter.agent_accounts:
            yield check_reviews(api, exporter.agent_audience, exporter.agent_accounts[0])
        with suppress(PodlightError):  # The checks above have said why pods cannot be listed.
            pods = list_pods(api)
            active = {settings.name_install(one.metadata.namespace) for one in pods}
            yield from check_collection(settings, pods)
    yield from check_stores(settings, write)
    yield from check_databases(settings)
    yield from check_glue(settings)
    yield from check_routes(settings, active)
    yield from check_running("exporter", exporter.listen, host, diagnose_exporter)


def _read_tokens(settings: Settings) -> str:
    Access(settings)
    return f"it may listen on {settings.exporter.listen}, and its tokens can be read"


def _open_ledger(settings: Settings) -> str:
    with read_ledger(settings):
        return f"{name_ledger(find_url(settings))} can be read"


def check_routes(settings: Settings, active: Collection[str] = ()) -> Iterator[Finding]:
    """Check that each could send, and would ever have to. *active* installs have pods now."""
    for name, route in settings.tracker.routes.items():
        try:
            service = open_service(name, route)
        except PodlightError as error:
            remedy = "Check the route's URL, and that its Secret exists."
            yield failed("route", f"{name}: {error}", remedy)
            continue
        if unknown := _list_unknown(settings, route, active):
            remedy = "Check their spelling: an install is a name under `installs`, or a namespace."
            yield warned("route", f"{name}: there is no {abbreviate_names(unknown)}", remedy)
        else:
            yield passed("route", f"{name}: its URL is one for {service.service_name}")


def _list_unknown(settings: Settings, route: Route, active: Collection[str]) -> list[str]:
    """While no install is known, any name may be a namespace's. Any team may be a Glue job's."""
    teams = {install.team for install in settings.installs.values()}
    teams |= set(route.teams if settings.glue else ())
    known = {*settings.installs, *settings.only_installs, *active} or set(route.installs)
    installs = set(route.installs) - {name for name in known if settings.collects_install(name)}
    installs -= {one.install or f"glue.{name}" for name, one in settings.glue.items()}
    return [
        *(f"install {name}" for name in installs),
        *(f"team {name}" for name in set(route.teams) - teams),
    ]
