"""Selects whose tasks a route, a report or advice is about."""

import msgspec
import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.config.tracker import Event, Route
from podlight.tracker.schema import days

_FEW_DAGS = 20


class Scope(msgspec.Struct, frozen=True, kw_only=True):
    """Some installs, teams, owners or tasks. A part that is empty matches everything."""

    installs: tuple[str, ...] = ()
    teams: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()
    dag_id: str = ""
    task_id: str = ""
    dag_ids: tuple[str, ...] | None = None
    """As in `ApiParameters`: here an empty tuple matches nothing."""

    def has_install(self, settings: Settings, install: str) -> bool:
        named = not self.installs or install in self.installs
        return named and (not self.teams or find_team(settings, install) in self.teams)

    def has_owner(self, owner: str) -> bool:
        return not self.owners or any(one in self.owners for one in split_owners(owner))

    def describe(self) -> str:
        parts = (("install", self.installs), ("team", self.teams), ("owner", self.owners))
        words = [f"{noun} {', '.join(names)}" for noun, names in parts if names]
        return "; ".join(words) or "all installs"


def split_owners(owner: str) -> list[str]:
    """Airflow keeps several owners in one string, with commas."""
    return [one.strip() for one in owner.split(",")]


def scope_route(route: Route) -> Scope:
    return Scope(installs=route.installs, teams=route.teams, owners=route.owners)


def route_takes(
    settings: Settings,
    route: Route,
    event: Event,
    install: str,
    owner: str,
    tags: tuple[str, ...],
    team: str = "",
) -> bool:
    """Return whether a route gets a notice about a DAG that has this owner and these tags.

    A *team* takes the place of the install's own.
    """
    scope = scope_route(route)
    if team in route.teams:
        scope = msgspec.structs.replace(scope, teams=())
    elif team and route.teams:
        return False
    return (
        event in route.notices
        and scope.has_install(settings, install)
        and scope.has_owner(owner)
        and (not route.tags or not set(route.tags).isdisjoint(tags))
    )


def find_team(settings: Settings, install: str) -> str:
    return settings.installs[install].team if install in settings.installs else ""


class Selection:
    """A scope as conditions on the charges or the daily totals."""

    def __init__(self, connection: sa.Connection, settings: Settings, scope: Scope) -> None:
        self._allowed: dict[str, list[str]] = {}
        if scope.installs or scope.teams:
            names = scope.installs or settings.installs
            self._allowed["install"] = [one for one in names if scope.has_install(settings, one)]
        if scope.owners:
            owners = connection.scalars(sa.select(days.c.owner).distinct())
            self._allowed["owner"] = list(filter(scope.has_owner, owners))
        for name in ("dag_id", "task_id"):
            if value := getattr(scope, name):
                self._allowed[name] = [value]
        if scope.dag_ids is not None:
            # Airflow's own pods have the empty DAG id, and their cost belongs to no DAG.
            wanted = self._allowed.get("dag_id")
            self._allowed["dag_id"] = [
                one for one in scope.dag_ids if one and (not wanted or one in wanted)
            ]

    @property
    def has_few_dags(self) -> bool:
        return "dag_id" in self._allowed and len(self._allowed["dag_id"]) <= _FEW_DAGS

    def narrow(self, table: sa.Table, *names: str) -> list[sa.ColumnElement[bool]]:
        """Return the conditions on the columns in *names*, by default on all."""
        allowed = (one for one in self._allowed.items() if not names or one[0] in names)
        return [table.c[name].in_(values) for name, values in allowed]
