"""Every install's databases."""

import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from podlight.config.settings import Settings
from podlight.exporter.sources.databases.holders import Addresses, Holder
from podlight.exporter.sources.databases.outlet import Outlet
from podlight.exporter.sources.databases.scheduler.tables import DagRun
from podlight.exporter.sources.databases.scheduler.view import SchedulerView
from podlight.exporter.sources.databases.watcher import Watcher
from podlight.kube.pod import Pod
from podlight.kube.pod_facts import describe_pod
from podlight.kube.roles import find_role
from podlight.model.errors import PodlightError
from podlight.model.metrics import Sample

METADATA = "metadata"


class Databases:
    """*on_run* is given each DAG run that finishes, with its install's name."""

    def __init__(
        self, settings: Settings, outlet: Outlet, on_run: Callable[[str, DagRun], None]
    ) -> None:
        self._addresses = addresses = Addresses()
        self._settings = settings
        self._stopping = threading.Event()
        self._watchers = []
        for name, install in settings.installs.items():
            if METADATA in install.databases:
                raise PodlightError(
                    f"wrong configuration: installs.{name}.databases.{METADATA}: "
                    "that name is taken by metadata_database"
                )
            if database := install.metadata_database:
                view = SchedulerView(name, outlet, on_run)
                self._watchers.append(Watcher(name, METADATA, database, addresses, outlet, view))
            for key, database in install.databases.items():
                self._watchers.append(Watcher(name, key, database, addresses, outlet))

    def start(self) -> None:
        for watcher in self._watchers:
            threading.Thread(target=watcher.run, args=(self._stopping,), daemon=True).start()

    def stop(self) -> None:
        """It does not wait: a poll may hang, and one that is cut short is made again."""
        self._stopping.set()

    def note_pod(self, pod: Pod, deleted: bool) -> None:
        """For `Cluster.on_pod`: learn who has which address."""
        if self._watchers and pod.status.pod_ip and (role := find_role(pod.metadata)):
            # A namespace that is not collected is some other install's, under no name of ours.
            install = self._settings.find_install(pod.metadata.namespace) or "/"
            holder = Holder(install, role.component, role.attempt)
            state = describe_pod(pod, deleted)
            for ip in {state.ip, *(one.ip for one in pod.status.pod_ips)} if state.ip else ():
                self._addresses.note(pod.metadata.uid, holder, replace(state, ip=ip), time.time())

    def note_list(self, uids: frozenset[str]) -> None:
        """For `Cluster.on_list`."""
        self._addresses.end_all_but(uids, time.time())

    def samples(self) -> Iterator[Sample]:
        for watcher in self._watchers:
            yield from watcher.samples()
