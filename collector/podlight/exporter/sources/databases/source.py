"""Polls every install's databases."""

import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.exporter.ingest import Ingest
from podlight.exporter.sources.databases.holders import Addresses, Holder
from podlight.exporter.sources.databases.poller import DatabasePoller
from podlight.exporter.sources.databases.scheduler.tables import DagRun
from podlight.exporter.sources.databases.scheduler.view import SchedulerView
from podlight.kube.pod import Pod
from podlight.kube.pod_facts import describe_pod
from podlight.kube.roles import find_role
from podlight.kube.watch import Changed, Listed
from podlight.model.errors import PodlightError
from podlight.model.metrics import Sample

METADATA = "metadata"


class DatabaseSource:
    """Runs a poller for each database. *on_run* is given each finished run, with its install."""

    def __init__(
        self, settings: Settings, ingest: Ingest, on_run: Callable[[str, DagRun], None]
    ) -> None:
        self._addresses = addresses = Addresses()
        self._settings = settings
        self._stopping = threading.Event()
        self._pollers = []
        for name, install in settings.installs.items():
            if METADATA in install.databases:
                raise PodlightError(
                    f"wrong configuration: installs.{name}.databases.{METADATA}: "
                    "that name is taken by metadata_database"
                )
            if database := install.metadata_database:
                view = SchedulerView(name, ingest, on_run)
                self._pollers.append(
                    DatabasePoller(name, METADATA, database, addresses, ingest, view)
                )
            for key, database in install.databases.items():
                self._pollers.append(DatabasePoller(name, key, database, addresses, ingest))

    def start(self) -> None:
        for poller in self._pollers:
            threading.Thread(target=poller.run, args=(self._stopping,), daemon=True).start()

    def stop(self) -> None:
        """It does not wait: a poll may hang, and one that is cut short is made again."""
        self._stopping.set()

    def track_addresses(self, change: Changed[Pod] | Listed) -> None:
        """Learn from the pod watch who has which address."""
        if isinstance(change, Listed):
            self._addresses.end_all_but(change.uids, time.time())
            return
        pod, deleted = change.item, change.deleted
        if self._pollers and pod.status.pod_ip and (role := find_role(pod.metadata)):
            # A namespace that is not collected is some other install's, under no name of ours.
            install = self._settings.find_install(pod.metadata.namespace) or "/"
            holder = Holder(install, role.component, role.attempt)
            state = describe_pod(pod, deleted)
            for ip in {state.ip, *(one.ip for one in pod.status.pod_ips)} if state.ip else ():
                self._addresses.update(pod.metadata.uid, holder, replace(state, ip=ip), time.time())

    def samples(self) -> Iterator[Sample]:
        for poller in self._pollers:
            yield from poller.samples()
