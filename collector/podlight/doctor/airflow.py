"""Checks an Airflow image. It needs only the base install."""

import socket
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from podlight.config.base import parse_address
from podlight.config.settings import Settings
from podlight.doctor.findings import Finding, failed, passed
from podlight.doctor.reading import check_reading
from podlight.model.units import format_count

_REINSTALL = "Install Podlight with pip into Airflow's own environment, so that Airflow finds it."
_UPGRADE = "Use a Podlight that supports this Airflow. Until then Airflow works as without it."


def check_airflow(settings: Settings) -> Iterator[Finding]:
    yield (version := _check_version())
    if not settings.enabled:
        remedy = "Unset PODLIGHT_ENABLED, or `enabled` in the file, and restart Airflow."
        yield failed("hooks", "the plugin is switched off", remedy)
    elif version.status == "ok":
        yield _check_hooks()
        if settings.has_store() or settings.exporter.url:
            yield _check_log_view()
    yield from check_reading(settings)
    if settings.plugin.forward:
        yield _check_forwarding(settings.plugin.forward)


def _check_version() -> Finding:
    if not find_spec("airflow"):
        return failed("version", "Airflow is not installed here", "Run this in an Airflow pod.")
    from podlight_airflow import versions

    try:
        name = f"Airflow {versions.version_text()}"
    except Exception as error:
        return _report_load_error("version", "Airflow", error, "version")
    if not versions.list_hooks():
        return failed("version", f"{name} is not supported", "Use Airflow 2.11 or 3.")
    return passed("version", name)


def _check_hooks() -> Finding:
    from podlight_airflow import hooks, versions

    if "podlight_airflow.policy" not in sys.modules:
        return failed("hooks", "Airflow did not load the entry point `airflow.policy`", _REINSTALL)
    attached = {}
    for name in versions.list_hooks():
        try:
            attached[name] = hooks.is_attached(name)
        except Exception as error:
            optional = ".providers." in name or not name.startswith("airflow.")
            if not (isinstance(error, ModuleNotFoundError) and optional):
                return _report_load_error("hooks", name, error, "info")
    if unrecognised := [name for name in attached if not attached[name]]:
        return failed("hooks", f"the plugin does not recognise {', '.join(unrecognised)}", _UPGRADE)
    return passed("hooks", f"attached to {format_count(len(attached), 'module')} of Airflow")


def _check_log_view() -> Finding:
    try:
        from airflow.plugins_manager import get_plugin_info
        from airflow.utils.log.log_reader import TaskLogReader

        plugins = [plugin["name"] for plugin in get_plugin_info(["name"])]
        handler = TaskLogReader().log_handler
    except Exception as error:
        return _report_load_error("log view", "Airflow's log reader", error, "plugins")
    from podlight_airflow.logview.handler import LogViewHandler

    if "podlight" not in plugins:
        return failed("log view", "Airflow did not load the plugin `podlight`", _REINSTALL)
    if not isinstance(handler, LogViewHandler):
        return failed("log view", "the plugin does not wrap Airflow's log handler", _UPGRADE)
    return passed("log view", "Airflow reads task logs through the plugin")


def _check_forwarding(address: str) -> Finding:
    try:
        socket.create_connection(parse_address(address), timeout=5).close()
    except OSError as error:
        remedy = "Check plugin.forward, and that a `forward` input listens there."
        return failed("forward", f"cannot reach {address}: {error.strerror or error}", remedy)
    return passed("forward", f"{address} takes connections")


def _report_load_error(check: str, what: str, error: Exception, command: str) -> Finding:
    """The message is left out: Airflow's may quote its database URL."""
    detail = f"{what} cannot be loaded ({type(error).__name__})"
    return failed(check, detail, f"Run `airflow {command}` here to see Airflow's own error.")
