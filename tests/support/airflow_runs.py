"""Run by an Airflow's own Python: creates runs, queues tasks as an executor does, or stops them."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import airflow
from airflow.api.common.trigger_dag import trigger_dag
from airflow.models import DagRun, TaskInstance
from airflow.models.taskinstance import clear_task_instances
from airflow.utils.session import create_session

IS_2 = airflow.__version__.startswith("2.")


def create_run(dag_id, run_id):
    if IS_2:
        trigger_dag(dag_id, run_id=run_id, replace_microseconds=False)
    else:
        from airflow.utils.types import DagRunTriggeredByType

        trigger_dag(dag_id, run_id=run_id, triggered_by=DagRunTriggeredByType.CLI)


def queue_task(dag_id, run_id, task_id):
    with create_session() as session:
        run = session.query(DagRun).filter_by(dag_id=dag_id, run_id=run_id).one()
        run.state, run.start_date = "running", datetime.now(UTC)
        ti = session.query(TaskInstance).filter_by(dag_id=dag_id, run_id=run_id, task_id=task_id)
        ti = ti.one()
        ti.state, ti.try_number, ti.queued_dttm = "queued", 1, datetime.now(UTC)
        if IS_2:
            return ["-m", *ti.command_as_list(local=True)]
        from airflow.executors.base_executor import BaseExecutor
        from airflow.executors.workloads import ExecuteTask

        # The scheduler gives it a carrier: from 3.2 always, and before that if tracing is on.
        ti.context_carrier = run.context_carrier
        if run_id.endswith("+airflow"):
            ti.context_carrier = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
        workload = ExecuteTask.make(ti, generator=BaseExecutor().jwt_generator)
        module = "airflow.sdk.execution_time.execute_workload"
        return ["-m", module, "--json-string", workload.model_dump_json()]


def intervene(dag_id, run_id, task_id, action):
    with create_session() as session:
        ids = {"dag_id": dag_id, "run_id": run_id}
        ti = session.query(TaskInstance).filter_by(**ids, task_id=task_id).one()
        if action == "cleared":
            clear_task_instances([ti], session)
        elif action == "deleted":
            session.query(DagRun).filter_by(**ids).delete()
        else:
            ti.set_state(action.removeprefix("marked_"), session=session)


if __name__ == "__main__":
    commands = []
    for wanted in json.loads(sys.argv[1]):
        if "action" in wanted:
            intervene(**wanted)
            continue
        create_run(wanted["dag_id"], wanted["run_id"])
        if "task_id" in wanted:
            commands.append(queue_task(**wanted))
    Path(sys.argv[2]).write_text(json.dumps(commands))
