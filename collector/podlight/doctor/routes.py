"""Checks that each route could send a message, and would ever have one to send."""

from collections.abc import Iterator

from podlight.config.settings import Settings
from podlight.config.tracker import Route
from podlight.doctor.findings import Finding, failed, name_some, passed, warned
from podlight.model.errors import PodlightError
from podlight.tracker.sending import open_service


def check_routes(settings: Settings) -> Iterator[Finding]:
    """Nothing is sent."""
    for name, route in settings.tracker.routes.items():
        try:
            service = open_service(name, route)
        except PodlightError as error:
            remedy = "Check the route's URL, and that its Secret exists."
            yield failed("route", f"{name}: {error}", remedy)
            continue
        if strangers := _list_strangers(settings, route):
            remedy = "Spell them as under `installs`. Until then it hears nothing of them."
            yield warned("route", f"{name}: there is no {name_some(strangers)}", remedy)
        else:
            yield passed("route", f"{name}: its URL is one for {service.service_name}")


def _list_strangers(settings: Settings, route: Route) -> list[str]:
    """Without `installs`, any name may be a namespace's."""
    teams = {install.team for install in settings.installs.values()}
    installs = set(route.installs) - settings.installs.keys() if settings.installs else ()
    return [
        *(f"install {name}" for name in installs),
        *(f"team {name}" for name in set(route.teams) - teams),
    ]
