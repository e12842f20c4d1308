"""Asks Airflow's auth manager what a user may see."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from airflow.models.dag import DagModel, DagTag
from airflow.utils.session import create_session

from podlight.pages.visit import DagEntry
from podlight_airflow import versions

_READ = (None, "RUN", "TASK_INSTANCE")
"""A page shows a DAG, its runs and its task instances, and Airflow has a right for each."""


class AirflowViewer:
    """The `Viewer` of one request."""

    def __init__(self, auth_manager: Any, user: Any) -> None:
        self._auth_manager, self._user = auth_manager, user
        self._decided: dict[tuple[str | None, str | None], bool] = {}

    def list_dag_ids(self) -> Sequence[str]:
        dag_ids = sorted(versions.list_readable_dags(self._auth_manager, self._user))
        # Airflow's own lists of all runs and task instances ask this, and not about each DAG.
        if self._is_authorized(None, "RUN") and self._is_authorized(None, "TASK_INSTANCE"):
            return dag_ids
        return list(filter(self.may_read, dag_ids))

    def list_dags(self, dag_ids: Sequence[str]) -> Sequence[DagEntry]:
        tags = defaultdict(list)
        with create_session() as session:
            owners = dict(session.query(DagModel.dag_id, DagModel.owners).all())
            for dag_id, tag in session.query(DagTag.dag_id, DagTag.name):
                tags[dag_id].append(tag)
        return [DagEntry(one, _split_owners(owners.get(one)), tags[one]) for one in dag_ids]

    def may_read(self, dag_id: str) -> bool:
        return all(self._is_authorized(dag_id, entity) for entity in _READ)

    def may_read_logs(self, dag_id: str) -> bool:
        return self._is_authorized(dag_id, None) and self._is_authorized(dag_id, "TASK_LOGS")

    def _is_authorized(self, dag_id: str | None, entity: str | None) -> bool:
        if (dag_id, entity) not in self._decided:
            resources = versions.import_resource_details()
            details = dag_id and resources.DagDetails(id=dag_id, **versions.find_dag_team(dag_id))
            self._decided[dag_id, entity] = self._auth_manager.is_authorized_dag(
                method="GET",
                access_entity=entity and resources.DagAccessEntity[entity],
                details=details or None,
                user=self._user,
            )
        return self._decided[dag_id, entity]


def _split_owners(owners: str | None) -> list[str]:
    return [one.strip() for one in (owners or "").split(",") if one.strip()]
