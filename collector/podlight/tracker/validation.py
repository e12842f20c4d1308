"""Refuses a question that names what is not there, since its empty answer would look like news."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

import sqlalchemy as sa

from podlight.config.settings import Settings
from podlight.tracker.errors import WrongQuestion
from podlight.tracker.schema import days
from podlight.tracker.scope import Scope, Selection, find_team, split_owners


def check_names(connection: sa.Connection, settings: Settings, scope: Scope) -> None:
    """No error tells of an install outside *scope*: the asker's token may be good for one only."""
    teams = {find_team(settings, name) for name in scope.installs or settings.installs}
    for team in scope.teams:
        if team not in teams:
            named = ", ".join(scope.installs)
            subject = f"install {named} does not have" if named else "no install has"
            raise WrongQuestion(f"{subject} the team {team!r}{_suggest(team, teams)}")

    wider = Scope(installs=scope.installs, teams=scope.teams)
    within = Selection(connection, settings, wider).narrow(days)

    def is_booked(*conditions: sa.ColumnElement[bool]) -> bool:
        return bool(connection.scalar(sa.select(days.c.key).where(*conditions).limit(1)))

    def list_booked(column: str) -> Iterable[str]:
        return connection.scalars(sa.select(days.c[column]).where(*within).distinct())

    def refuse(noun: str, name: str, known: Collection[str]) -> WrongQuestion:
        whose = f" of {wider.describe()}" if wider != Scope() else ""
        whose += f" in the DAG {scope.dag_id}" if noun == "task" and scope.dag_id else ""
        near = _suggest(name, known)
        return WrongQuestion(f"no ended attempt{whose} has the {noun} {name!r}{near}")

    for install in scope.installs:
        if install not in settings.installs and not is_booked(*within):
            raise WrongQuestion(f"no install named {install!r} is configured or on record")
    if scope.owners:
        owners = {one for text in list_booked("owner") for one in split_owners(text)}
        for owner in scope.owners:
            if owner not in owners:
                raise refuse("owner", owner, owners)
    for noun, column in (("DAG", "dag_id"), ("task", "task_id")):
        if name := getattr(scope, column):
            if not is_booked(*within, days.c[column] == name):
                raise refuse(noun, name, set(list_booked(column)))
            within.append(days.c[column] == name)


def _suggest(name: str, known: Collection[str]) -> str:
    return "".join(f"; is it {near!r}?" for near in get_close_matches(name, known, 1))
