"""The entry point that Airflow imports in every one of its processes."""

from typing import Any

from airflow.policies import hookimpl

from podlight_airflow.guard import suppress_errors
from podlight_airflow.hooks import register_hooks

with suppress_errors("attach to Airflow"):
    register_hooks()


@hookimpl(trylast=True)  # type: ignore[untyped-decorator]
def pod_mutation_hook(pod: Any) -> None:
    """Runs after the user's own hook, which may replace the annotations or the containers."""
    with suppress_errors("annotate a pod"):
        from podlight_airflow.pods import annotate_pod

        annotate_pod(pod)
