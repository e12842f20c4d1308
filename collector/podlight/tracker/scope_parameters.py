"""The parameters by which a request selects a team's or an owner's tasks."""

from typing import TYPE_CHECKING

from podlight.config.settings import Settings
from podlight.model.query import ApiParameters, Name

if TYPE_CHECKING:
    from podlight.tracker.scope import Scope


class ScopeParameters(ApiParameters, frozen=True, kw_only=True):
    """The base of such requests. A command that only sends one imports no SQL."""

    team: Name | None = None
    owner: Name | None = None

    def make_scope(
        self, settings: Settings, dag_id: str | None = None, task_id: str | None = None
    ) -> "Scope":
        """Raise `InvalidRequest` if no install has the team."""
        from podlight.tracker.scope import Scope
        from podlight.tracker.validation import check_team

        installs, teams, owners = (
            (one,) if one else () for one in (self.install, self.team, self.owner)
        )
        if self.team:
            check_team(settings, self.team, installs)
        return Scope(
            installs=installs,
            teams=teams,
            owners=owners,
            dag_id=dag_id or "",
            task_id=task_id or "",
            dag_ids=self.dag_ids,
        )
