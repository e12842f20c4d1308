"""A real Airflow's task hangs, crashes and times out, and its console says where."""

import signal

import pytest

from podlight.model.facts.task import Ended
from tests.plugin.stacks.running import HANGS, SILENT, check_hangs, start_pod


@pytest.fixture(scope="session")
def stack_commands(airflow):
    tasks = {one: one for one in ("cases", "timed", "bash", "sensor")} | {"off": "cases"}
    commands = airflow.queue("stacks", [(task, run_id) for run_id, task in tasks.items()])
    return dict(zip(tasks, commands, strict=True))


def test_each_hang_is_named_and_then_a_crash(airflow, stack_commands):
    with start_pod(airflow, stack_commands["cases"], *HANGS, "crash", **SILENT) as task:
        check_hangs(task)
        # Where Airflow has a handler for SIGSEGV, the process never exits.
        [last] = task.wait_for(lambda: [one for one in task.stacks if one.reason == "crash"])
    assert last.started_at == task.printed.started().started_at
    assert [one.function for one in last.threads[0].frames if one.own] == ["crash", "run", "cases"]
    assert last.threads[0].calling == "ctypes.string_at"
    assert not [line for line in task.printed.lines() if "podlight: " in line]


@pytest.mark.airflows
def test_a_time_out_names_the_line_that_it_interrupted(airflow, stack_commands):
    with start_pod(airflow, stack_commands["timed"], "on_sleep") as task:
        task.wait_for(lambda: task.printed.select(Ended))
    last = task.stacks[-1]
    assert (last.reason, last.threads[0].frames[0].function) == ("timeout", "on_sleep")
    assert last.threads[0].calling == ""


@pytest.mark.airflows
def test_one_setting_turns_it_off(airflow, stack_commands):
    with start_pod(
        airflow, stack_commands["off"], "on_sleep", PODLIGHT_PLUGIN__STACKS="false"
    ) as task:
        task.signal_task(signal.SIGKILL)
        task.wait_for(lambda: task.printed.select(Ended))
    assert task.stacks == []


@pytest.mark.airflows
@pytest.mark.parametrize(
    ("name", "said", "waiting_on"),
    [
        ("bash", "`airflow.BashOperator.*`.* child process `sleep`.* cannot be seen", "child"),
        ("sensor", "The sensor is between pokes", "next_poke"),
    ],
)
def test_an_operator_says_what_can_be_known(airflow, stack_commands, name, said, waiting_on):
    with start_pod(airflow, stack_commands[name], **SILENT) as task:
        task.wait_for_line(said)
    assert task.stacks[-1].waiting_on == waiting_on
