"""Reads the stores through the exporter, for an Airflow that has only its address and a token."""

from podlight.config.settings import Settings
from podlight.explain.instances import OwnInstall
from podlight.stores.readers import read_own_namespace
from podlight.stores.reading import StoreReader
from podlight.tracker.client import ApiClient
from podlight.tracker.log_reader import ExporterReader
from podlight.tracker.page_requests import InstallRequest

_INSTALL_TIMEOUT_SECONDS = 2


def open_exporter_reader(settings: Settings) -> StoreReader:
    return ExporterReader(ApiClient(settings.exporter))


def ask_for_install(settings: Settings) -> str:
    """Only the exporter's settings say which install a token or a namespace belongs to."""
    request = InstallRequest(namespace=read_own_namespace())
    return ApiClient(settings.exporter, _INSTALL_TIMEOUT_SECONDS).fetch(request, OwnInstall).install
