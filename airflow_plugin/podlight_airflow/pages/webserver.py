"""Serves the pages from the webserver of Airflow 2."""

from typing import Any

from airflow.www.extensions.init_auth_manager import get_auth_manager
from flask import Blueprint, Response, g, redirect, request

from podlight.explain.links import PREFIX
from podlight.pages.site import PageReply
from podlight_airflow.pages.site import get_site
from podlight_airflow.pages.viewer import AirflowViewer


def serve_asset(name: str) -> Any:
    return _convert(get_site().serve_asset(name))


def serve_page(page: str = "home") -> Any:
    auth_manager = get_auth_manager()
    # An anonymous user has the rights of `AUTH_ROLE_PUBLIC`, if that is set.
    viewer = AirflowViewer(auth_manager, auth_manager.get_user() or g.user)
    if not (auth_manager.is_logged_in() or viewer.list_dag_ids()):
        return redirect(auth_manager.get_url_login(next_url=request.url))
    query = request.query_string.decode(errors="replace")
    return _convert(get_site().serve_page(page, query, viewer))


def _convert(reply: PageReply) -> Any:
    return Response(reply.body, reply.status, dict(reply.headers))


blueprint = Blueprint("podlight", __name__, url_prefix=PREFIX)
blueprint.add_url_rule("/static/<name>", view_func=serve_asset)
blueprint.add_url_rule("/", view_func=serve_page)
blueprint.add_url_rule("/<page>", view_func=serve_page)
