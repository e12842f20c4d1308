"""Serves the pages from the API server of Airflow 3."""

from typing import Annotated, Any

import anyio
from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, HTTPException, Request, Response

from podlight.pages.site import PageReply
from podlight_airflow.pages.site import get_site
from podlight_airflow.pages.viewer import AirflowViewer

app = FastAPI(openapi_url=None)
_THREADS = anyio.CapacityLimiter(4)
"""The pages' own, so that they never hold the threads with which Airflow answers tasks."""


@app.get("/static/{name}")
async def serve_asset(name: str) -> Response:
    return _convert(get_site().serve_asset(name))


@app.get("/")
@app.get("/{page}")
async def serve_page(request: Request, user: Annotated[Any, Depends(get_user)]) -> Response:
    page, viewer = request.path_params.get("page", "home"), AirflowViewer(get_auth_manager(), user)
    serve = get_site().serve_page
    reply = await anyio.to_thread.run_sync(serve, page, request.url.query, viewer, limiter=_THREADS)
    return _convert(reply)


@app.exception_handler(HTTPException)
async def ask_for_login(request: Request, error: HTTPException) -> Response:
    """Only `get_user` raises this."""
    return _convert(get_site().ask_for_login())


def _convert(reply: PageReply) -> Response:
    return Response(reply.body, reply.status, reply.headers)
