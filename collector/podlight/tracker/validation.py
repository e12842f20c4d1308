"""Refuses a request that names what does not exist, since an empty answer would hide the typo."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.model.query import InvalidRequest
from podlight.tracker.schema import days
from podlight.tracker.scope import Scope, Selection, find_team, split_owners


def check_team(settings: Settings, team: str, installs: Collection[str]) -> None:
    """Raise unless one of *installs*, or if there are none any install, has this team."""
    if team not in (teams := {find_team(settings, name) for name in installs or settings.installs}):
        subject = f"install {', '.join(installs)} does not have" if installs else "no install has"
        raise InvalidRequest(f"{subject} the team {team!r}{_suggest(team, teams)}")


def check_names(connection: sa.Connection, settings: Settings, scope: Scope) -> None:
    """No error names an install outside *scope*: the client's token may be good for one only."""
    if scope.dag_ids is not None:
        return  # The client knows which DAGs exist, and a suggestion could name another.
    wider = Scope(installs=scope.installs, teams=scope.teams)
    within = Selection(connection, settings, wider).narrow(days)

    def is_recorded(*conditions: sa.ColumnElement[bool]) -> bool:
        return bool(connection.scalar(sa.select(days.c.key).where(*conditions).limit(1)))

    def list_recorded(column: str) -> Iterable[str]:
        return connection.scalars(sa.select(days.c[column]).where(*within).distinct())

    def refuse(noun: str, name: str, known: Collection[str]) -> InvalidRequest:
        whose = f" of {wider.describe()}" if wider != Scope() else ""
        whose += f" in the DAG {scope.dag_id}" if noun == "task" and scope.dag_id else ""
        near = _suggest(name, known)
        return InvalidRequest(f"no ended attempt{whose} has the {noun} {name!r}{near}")

    for install in scope.installs:
        if install not in settings.installs and not is_recorded(*within):
            raise InvalidRequest(f"no install named {install!r} is configured or on record")
    if scope.owners:
        owners = {one for text in list_recorded("owner") for one in split_owners(text)}
        for owner in scope.owners:
            if owner not in owners:
                raise refuse("owner", owner, owners)
    for noun, column in (("DAG", "dag_id"), ("task", "task_id")):
        if name := getattr(scope, column):
            if not is_recorded(*within, days.c[column] == name):
                raise refuse(noun, name, set(list_recorded(column)))
            within.append(days.c[column] == name)


def _suggest(name: str, known: Collection[str]) -> str:
    return "".join(f"; is it {near!r}?" for near in get_close_matches(name, known, 1))
