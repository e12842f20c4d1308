"""Names a task's database connections after its attempt, where a driver lets us."""

import os
from typing import Any

import wrapt

from podlight.model.attempt import AttemptId
from podlight.model.connection_tag import format_tag
from podlight_airflow.guard import suppress_errors
from podlight_airflow.versions import require


def tag_connections(attempt: AttemptId) -> None:
    """Tag the connections that this process opens from now on. A name of the user's outranks it."""
    tag = format_tag(attempt)
    # libpq reads this, so it covers psycopg, psql and every child process.
    os.environ.setdefault("PGAPPNAME", tag)

    def connect(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return wrapped(*args, **{**kwargs, "program_name": kwargs.get("program_name") or tag})

    def attach(module: Any) -> None:
        with suppress_errors("tag PyMySQL's connections"):
            require(module.Connection.__init__, "program_name")
            wrapt.wrap_function_wrapper(module, "Connection.__init__", connect)

    wrapt.register_post_import_hook(attach, "pymysql.connections")
