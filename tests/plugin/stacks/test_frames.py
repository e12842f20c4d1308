from podlight_airflow.stacks.frames import locate

SITE = "/home/airflow/.local/lib/python3.12/site-packages"
RUNNER = (f"{SITE}/airflow/sdk/execution_time/task_runner.py", "run", 1)


def test_the_tasks_own_frames_come_first_under_their_plain_names():
    location = locate(
        (
            ("/usr/lib/python3.12/ssl.py", "SSLSocket.read", 1),
            (f"{SITE}/pandas/io/parquet.py", "read_parquet", 2),
            (f"{SITE}/pandas/util/_decorators.py", "deprecate.<locals>.wrapper", 3),
            ("/opt/airflow/dags/etl.py", "etl.<locals>.load_all.<locals>.<listcomp>", 88),
            ("/opt/airflow/dags/etl.py", "etl.<locals>.load_all", 87),
            RUNNER,
        )
    )
    assert [(one.function, one.file, one.line, one.own) for one in location.frames[:2]] == [
        ("load_all", "etl.py", 88, True),
        ("ssl.SSLSocket.read", "ssl.py", 1, False),
    ]
    assert location.calling == "pandas.read_parquet"


def test_an_installed_callable_is_named_and_not_the_operator_that_calls_it():
    location = locate(
        (
            (f"{SITE}/requests/api.py", "get", 1),
            (f"{SITE}/acme/orders.py", "fetch", 2),
            (f"{SITE}/acme/jobs.py", "main", 3),
            (f"{SITE}/airflow/sdk/execution_time/callback_runner.py", "Runner.run", 4),
            (f"{SITE}/airflow/operators/python.py", "PythonOperator.execute_callable", 5),
            RUNNER,
        )
    )
    assert (location.frames[0].function, location.calling) == ("acme.fetch", "requests.get")


def test_airflows_own_work_is_named_after_airflow_and_not_after_each_library():
    location = locate(((f"{SITE}/pydantic/fields.py", "Field", 1), RUNNER))
    assert (location.frames[0].function, location.calling) == ("airflow.run", "pydantic.Field")


def test_an_operators_pod_is_said_to_be_out_of_sight():
    folder = f"{SITE}/airflow/providers/cncf/kubernetes"
    location = locate(
        (
            (f"{folder}/utils/pod_manager.py", "PodManager.fetch_container_logs", 1),
            (f"{folder}/operators/pod.py", "KubernetesPodOperator.execute", 2),
            RUNNER,
        )
    )
    assert (location.frames[0].function, location.external) == (
        "airflow.KubernetesPodOperator.execute",
        "pod",
    )
