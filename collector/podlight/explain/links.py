"""Builds the addresses of Podlight's pages, and of Airflow's own, for one install."""

import re
from typing import Literal, NamedTuple
from urllib.parse import quote, urlencode

from podlight.model.attempt import AttemptId
from podlight.model.evaluation import ClosingLine
from podlight.model.summary import Summary

PREFIX = "/podlight"
"""Where the pages are served, below Airflow's own address."""

PageName = Literal["home", "dag", "task", "run", "attempt"]


def name_tab(page: PageName) -> str:
    """Return the `url_route` under which Airflow shows a page."""
    return "podlight" if page == "home" else f"podlight-{page}"


def strip_login(url: str) -> str:
    """Return an address with no user or password, and no slash at its end."""
    scheme, slashes, rest = url.rstrip("/").partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}{slashes}{host.rpartition('@')[2]}{slash}{path}"


def compose_page_line(summary: Summary, airflow_url: str) -> list[ClosingLine]:
    """Return the closing line that links to the attempt's page, if Airflow's address is known."""
    if not airflow_url or summary.ended_at is None:
        return []
    links = AirflowLinks(strip_login(airflow_url), summary.context.airflow_version)
    return [
        ClosingLine("page", "info", f"Details: {links.link_attempt(summary.attempt)}", "written")
    ]


class AirflowLinks(NamedTuple):
    """The links into the Airflow at *root*, which is its address or its path prefix."""

    root: str
    version: str

    @property
    def has_tabs(self) -> bool:
        """Whether Airflow shows the pages inside its own, as it does from 3.1 on."""
        return tuple(map(int, re.findall(r"\d{1,9}", self.version)[:2])) >= (3, 1)

    def link_page(self, page: PageName, **parameters: object) -> str:
        """Return the address of a page by itself, which every version serves."""
        given = {name: value for name, value in parameters.items() if value not in (None, "")}
        query = urlencode(given, quote_via=quote)
        return f"{self.root.rstrip('/')}{PREFIX}/{page}{query and '?'}{query}"

    def link_tab(
        self,
        page: PageName,
        dag_id: str = "",
        run_id: str = "",
        task_id: str = "",
        map_index: int | None = None,
        try_number: int | None = None,
    ) -> str:
        """Return the address of a page inside Airflow's own, which needs `has_tabs`."""
        path = self._build_path(dag_id, run_id, task_id, map_index)
        return f"{path}/plugin/{name_tab(page)}{f'?try_number={try_number}' if try_number else ''}"

    def link_attempt(self, attempt: AttemptId) -> str:
        """Return the best address of an attempt's page, for a notice or a closing line."""
        ids = attempt.dag_id, attempt.run_id, attempt.task_id, attempt.map_index
        if self.has_tabs and not attempt.loop:
            return self.link_tab("attempt", *ids, attempt.try_number)
        return self.link_page("attempt", **attempt.fields())

    def link_log(self, attempt: AttemptId) -> str:
        """Airflow 2's pages take no try's number, so there the link opens the latest try's log."""
        if self.version.startswith("2."):
            query = {"dag_run_id": attempt.run_id, "task_id": attempt.task_id, "tab": "logs"}
            index = {"map_index": attempt.map_index} if attempt.map_index >= 0 else {}
            return f"{self._build_path(attempt.dag_id)}/grid?{urlencode(query | index)}"
        path = self._build_path(attempt.dag_id, attempt.run_id, attempt.task_id, attempt.map_index)
        return f"{path}?try_number={attempt.try_number}"

    def _build_path(
        self, dag_id: str, run_id: str = "", task_id: str = "", map_index: int | None = None
    ) -> str:
        mapped = "" if map_index is None or map_index < 0 else str(map_index)
        parts = {"dags": dag_id, "runs": run_id, "tasks": task_id, "mapped": mapped}
        steps = (f"/{name}/{quote(value, safe='')}" for name, value in parts.items() if value)
        return self.root.rstrip("/") + "".join(steps)
