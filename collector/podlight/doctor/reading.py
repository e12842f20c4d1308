"""This module checks that Airflow's log view can find this install's lines, in a store or
through the exporter."""

import time
from collections.abc import Iterator

from podlight.config.settings import Settings
from podlight.config.stores import Store
from podlight.doctor.findings import Finding, failed, map_concurrently, passed, warned
from podlight.model.errors import PodlightError
from podlight.model.query import AttemptList
from podlight.model.units import format_seconds
from podlight.stores.readers import explain_unreadable, list_readable, name_own_install
from podlight.stores.reading import CLOCK_SKEW, SECOND
from podlight.stores.registry import KINDS, SET_A_STORE, open_reader
from podlight.tracker.attempt_requests import AttemptsRequest
from podlight.tracker.client import ApiClient

_DAY = 86400 * SECOND
_EXPORTER = "PODLIGHT_EXPORTER__URL and PODLIGHT_EXPORTER__TOKEN"


def check_reading(settings: Settings) -> Iterator[Finding]:
    if settings.exporter.url:
        yield _check_exporter(settings)
    elif not settings.has_store():
        detail = "no exporter or store is set, which only the pages and the log view need"
        yield warned("reading", detail, f"On the API server or webserver, set {_EXPORTER}.")
    if not settings.has_store():
        return
    install = name_own_install(settings)
    if not install or not settings.collects_install(install):
        detail = (
            f"`only_installs` has no {install}" if install else "which install this is is unknown"
        )
        yield failed("reading", detail, "Set PODLIGHT_INSTALL to its name in the agent's settings.")
        return
    stores = settings.resolve_install(install)
    readable = list_readable(stores)
    for kind in () if readable else stores.stores():
        detail = f"install {install}: {explain_unreadable(kind)}"
        if KINDS[kind].reader:
            yield failed("reading", detail, KINDS[kind].read_advice)
        else:
            yield warned("reading", detail, "The log view needs a store that it can read as well.")
    if not stores.stores():
        yield failed("reading", f"install {install} has no store", f"{SET_A_STORE.capitalize()}.")
    yield from map_concurrently(
        lambda one: _find_lines(*one, settings.cluster, install), readable.items()
    )


def _check_exporter(settings: Settings) -> Finding:
    try:
        ApiClient(settings.exporter, 10).fetch(AttemptsRequest(limit=1), AttemptList)
    except PodlightError as error:
        return failed("exporter", str(error), f"Check {_EXPORTER}.")
    return passed("exporter", f"{settings.exporter.url} answers the pages and the log view")


def _find_lines(kind: str, store: Store, cluster: str, install: str) -> Finding:
    reader, now = open_reader(store), time.time_ns()
    day = now - _DAY, now + CLOCK_SKEW
    try:
        line = reader.find_newest({"cluster": cluster, "install": install}, *day)
        line = line or reader.find_newest({"install": install}, *day)
    except PodlightError as error:
        return failed(kind, str(error), KINDS[kind].read_advice)
    if not line:
        return warned(
            kind,
            f"{reader.name} answers, but has no line of install {install} from the last day",
            "If tasks have run, compare PODLIGHT_INSTALL and the tenant or index with the agent's, "
            "and run `podlight doctor` in an agent's pod.",
        )
    if line.source.cluster != cluster:
        return failed(
            kind,
            f"{reader.name} has install {install} under the cluster {line.source.cluster}, "
            f"not {cluster}",
            "Set PODLIGHT_CLUSTER to the chart's `cluster`.",
        )
    age = format_seconds(max(now - line.time, 0) / SECOND)
    return passed(kind, f"{reader.name} has lines of install {install}, the last {age} old")
