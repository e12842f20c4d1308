"""The KubernetesExecutor's pod command, run for real on a machine that is not a pod."""

import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from podlight.model.attempt import AttemptId
from podlight.model.connection_tag import format_tag
from podlight.model.facts.task import Ended, MemoryGrew
from podlight.model.log_format import DUPLICATE_SUFFIX
from podlight.model.trace import parse_traceparent
from podlight_airflow.fingerprints import hash_dag_file
from tests.plugin.consoles import CANARY, Printed

SPOKEN = ["printed ***", "logged ***", "child ***", "child error ***"]
SPEAKER = AttemptId("pods", "speak", "speak+json", -1, 1)


@pytest.fixture(scope="session")
def spoken(run_pod):
    return run_pod("speak", "json")


@pytest.fixture(scope="session")
def killed(run_pod):
    return run_pod("killed", "json")


def test_each_kind_of_line_comes_once_with_its_identity(spoken):
    records = [record for record in spoken.records() if record["event"] in SPOKEN]
    assert sorted(record["event"] for record in records) == sorted(SPOKEN)
    for record in records:
        assert AttemptId(*(record[name] for name in SPEAKER.fields())) == SPEAKER


def test_the_pod_is_claimed_for_its_attempt_and_no_text_can_name_another(spoken):
    assert spoken.hellos == ["task"]
    assert list(spoken.items) == [SPEAKER]


def test_a_traceback_is_one_record(spoken):
    [line] = [line for line in spoken.lines() if "Task failed with exception" in line]
    assert "raised ***" in line
    assert "cases.py" in line


def test_the_canary_is_nowhere_on_the_console(spoken):
    assert CANARY not in spoken.data.decode() + spoken.stderr


def test_the_canary_is_not_in_airflows_debug_lines_either(run_pod):
    printed = run_pod("speak", "debug", AIRFLOW__LOGGING__LOGGING_LEVEL="DEBUG")
    assert "debug" in {record["level"] for record in printed.records()}
    assert CANARY not in printed.data.decode() + printed.stderr


def test_the_tasks_api_token_is_not_on_the_console(spoken):
    assert not re.search(rb"eyJ[\w-]{10}", spoken.data)


def test_lines_carry_the_trace_of_the_start_fact(spoken):
    span = parse_traceparent(spoken.started().traceparent)
    [record] = [record for record in spoken.records() if record["event"] == "printed ***"]
    assert (record["trace_id"], record["span_id"]) == span[:2]


def test_the_start_fact_describes_the_task(spoken, version):
    started = spoken.started()
    assert (started.operator, started.owner, started.tags) == ("@task", "finance", ("a", "b"))
    assert (started.pool, started.queue, started.run_type) == ("default_pool", "default", "manual")
    assert started.airflow_version.startswith(version or "3.")
    assert started.run_after or started.logical_date
    assert started.python_version.startswith("3.")
    assert started.dag_hash == hash_dag_file(str(Path(__file__).parent / "dags" / "cases.py")) != ""
    assert re.fullmatch(r"(\w{6}):\w{12} \1:\w{12}", f"{started.params_hash} {started.conf_hash}")
    assert started.started_at < started.executing_at < spoken.ended().ended_at


def test_the_end_fact_comes_last_with_the_state_and_the_masked_error(spoken):
    ended = spoken.items[SPEAKER][-1]
    assert isinstance(ended, Ended)
    assert ended.started_at == spoken.started().started_at
    assert ended.state == spoken.state_in_airflow == "failed"
    assert (ended.error_type, ended.error, ended.signal) == ("ValueError", "raised ***", None)
    assert ended.error_frames == ("cases.py:speak",)


def test_airflows_own_log_file_is_kept_and_holds_nothing_of_ours(spoken, airflow):
    [file] = airflow.home.glob("logs/dag_id=pods/run_id=speak+json/task_id=speak/*.log")
    assert file.read_text().count("printed ***") == 1
    assert "podlight_event" not in file.read_text()


def test_connections_are_named_after_the_attempt(spoken):
    assert f"connections are named {format_tag(SPEAKER)}" in spoken.events()


def test_a_task_with_no_operator_pod_is_told_nothing_of_one(spoken):
    assert b"ship_unmasked" not in spoken.data


def test_a_killed_task_keeps_its_last_line(killed):
    assert "last words with 400 MiB" in killed.events()


def test_a_killed_task_has_its_signal_cpu_and_peak(killed):
    ended = killed.ended()
    assert (ended.signal, ended.exit_code) == (signal.SIGKILL, None)
    assert 1 <= ended.cpu_seconds < 30
    assert 400 << 20 < ended.peak_rss_bytes < 900 << 20


def test_a_killed_task_has_the_state_that_airflow_gives_it(killed):
    # Some versions leave it running until their scheduler notices, and then retry it.
    assert killed.ended().state == killed.state_in_airflow.replace("running", "up_for_retry")
    assert killed.started().max_tries == 1


def test_a_pod_of_its_own_reports_no_memory_growth(killed):
    assert not killed.select(MemoryGrew)


def test_the_end_is_reported_while_airflow_has_yet_to_notice_the_exit(commands, airflow):
    env = airflow.env | {"AIRFLOW_IS_K8S_EXECUTOR_POD": "True"}
    env["AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL"] = "3600"
    env["AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT"] = "3600"
    command = commands.pop(("exit_slowly", "exit_slowly+json"))
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as pod:
        try:
            ended = Printed(next(line for line in pod.stdout if b'"type":"ended"' in line)).ended()
            assert airflow.is_2 or pod.poll() is None
        finally:
            pod.kill()
    assert (ended.state, ended.exit_code) == ("success", 0)
    assert ended.peak_rss_bytes
    assert ended.end_date < ended.ended_at


def test_a_stopped_task_says_what_was_done_to_it(run_pod, airflow, version):
    actions = ["cleared", "marked_failed", "marked_success", "deleted"]
    env = {
        "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
        "AIRFLOW__SCHEDULER__JOB_HEARTBEAT_SEC": "1",
        "AIRFLOW__CORE__TASK_SUCCESS_OVERTIME": "1",
        "AIRFLOW__CORE__KILLED_TASK_CLEANUP_TIME": "1",
    }
    folder = Path(airflow.env["CASES_FOLDER"])
    with ThreadPoolExecutor(len(actions)) as pool:
        pods = pool.map(lambda action: run_pod("stopped", action, **env), actions)
        airflow.processes.wait_for(lambda: len(list(folder.glob("stopped+*"))) == 4, "four tasks")
        airflow.intervene("pods", "stopped", {f"stopped+{action}": action for action in actions})
        ends = [printed.ended() for printed in pods]
    if version in ("3.0", "3.1"):  # These answer a cleared task as they do a deleted one.
        actions[0] = actions[3] = ""
    assert [one.intervention for one in ends] == actions
    assert {one.state for one in ends} == {"server_terminated"}


def test_a_sites_own_copy_stays_on_the_console_and_is_marked_as_a_duplicate(run_pod):
    printed = run_pod("speak", "site", AIRFLOW__LOGGING__LOGGING_CONFIG_CLASS="site_logging.CONFIG")
    lines = [line.encode() for line in printed.lines() if "printed ***" in line]
    assert b"site says printed ***" + DUPLICATE_SUFFIX in lines
    [ours] = [line for line in lines if not line.endswith(DUPLICATE_SUFFIX)]
    assert b'"event":"printed ***"' in ours


def test_a_time_out_is_told_from_other_failures(run_pod, spoken):
    assert run_pod("slow", "json").ended().timed_out
    assert not spoken.ended().timed_out


def test_a_task_that_is_started_anew_and_not_forked_is_followed_alike(run_pod, airflow):
    printed = run_pod(
        "impersonated",
        "json",
        AIRFLOW__CORE__EXECUTE_TASKS_NEW_PYTHON_INTERPRETER="True",
        PATH=f"{Path(airflow.python).parent}:{airflow.env['PATH']}",
    )
    for line in SPOKEN:
        assert sum(event.endswith(line) for event in printed.events()) == 1
    assert printed.ended().error == "raised ***"
    assert CANARY not in printed.data.decode() + printed.stderr


def test_text_has_the_prefix_on_every_line_of_the_task(run_pod):
    template = "{{ ti.dag_id }}-{{ ti.task_id }}-{{ ds }}-{{ ti.try_number }}"
    printed = run_pod(
        "speak",
        "text",
        PODLIGHT_PLUGIN__FORMAT="text",
        AIRFLOW__LOGGING__TASK_LOG_PREFIX_TEMPLATE=template,
    )
    # Airflow 3's supervisor says a few things of its own, as JSON.
    lines = [line for line in printed.lines() if not line.startswith("{")]
    texts = [re.fullmatch(r"pods-speak-\d{4}-\d\d-\d\d-1:(.*)", line)[1] for line in lines]
    assert sum(text.endswith("] {cases} WARNING - logged ***") for text in texts) == 1
    assert {"Traceback (most recent call last):", "ValueError: raised ***"} <= set(texts)


def test_switched_off_it_leaves_stock_airflow_even_if_the_rest_is_wrong(run_pod):
    printed = run_pod("speak", "off", PODLIGHT_ENABLED="false", PODLIGHT_LOKI__URL="loki")
    assert not printed.hellos
    assert not printed.items
    assert printed.data.count(b"printed ***") == 1


def test_a_wrong_configuration_is_one_warning(run_pod):
    printed = run_pod("speak", "wrong", PODLIGHT_PLUGIN__FORMAT="xml", PODLIGHT_STATE_DIR="/proc")
    [warning] = [line for line in printed.stderr.splitlines() if line.startswith("podlight:")]
    assert "plugin.format" in warning
    assert printed.ended().error == "raised ***"
    assert printed.events().count("printed ***") == 1


def test_airflows_console_copy_stays_on_if_ours_cannot_be_set_up(run_pod, airflow, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import wrapt\n"
        "def rename_masker(module):\n"
        "    module.mask_logs.__name__ = 'something_else'\n"
        "def change_run(module):\n"
        "    module.TaskInstance.get_dagrun = (lambda stock: lambda ti, *args, **kwargs:\n"
        "        stock(ti, *args, **kwargs) if args or kwargs else None\n"
        "    )(module.TaskInstance.get_dagrun)\n"
        "wrapt.register_post_import_hook(rename_masker, 'airflow.sdk.log')\n"
        "wrapt.register_post_import_hook(change_run, 'airflow.cli.commands.task_command')\n"
    )
    printed = run_pod("speak", "uncopied", PYTHONPATH=f"{tmp_path}:{airflow.env['PYTHONPATH']}")
    assert "podlight: could not" in printed.stderr
    assert printed.data.count(b"printed ***") == 1
    assert b"podlight_event" not in printed.data
    assert not (printed.hellos and CANARY.encode() in printed.data)


def test_unknown_internals_get_one_warning_and_stock_airflow(run_pod, airflow, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import wrapt\n"
        "def rename(module, name):\n"
        "    stock = getattr(module, name)\n"
        "    setattr(module, name, lambda *others: stock(*others))\n"
        "wrapt.register_post_import_hook(lambda module: rename(module, '_configure_logging'),\n"
        "    'airflow.sdk.execution_time.supervisor')\n"
        "wrapt.register_post_import_hook(lambda module: rename(module, '_run_raw_task'),\n"
        "    'airflow.cli.commands.task_command')\n"
    )
    path = f"{tmp_path}:{airflow.env['PYTHONPATH']}"
    printed = run_pod("nothing", "unrecognised", PYTHONPATH=path)
    assert printed.stderr.count("does not recognise the internals") == 1
    assert b"@podlight" not in printed.data
    assert printed.state_in_airflow == "success"
