import pytest

from podlight.explain.attempt import describe_outcome
from podlight.model.facts.stacks import StackFrame, ThreadStack
from tests.support.facts import MIB, NOON, PodFacts, summarize_pods
from tests.support.stacks import add_silence, add_stack

PLACE = "in `load_all` (etl.py:88)"
GROWTH = {"grew_from_bytes": 410 * MIB, "memory_bytes": 4096 * MIB, "grew_seconds": 12.2}


def start():
    return PodFacts().up().started()


def describe(*pods, now=0):
    return describe_outcome(summarize_pods(*pods), now)


def test_an_oom_kill_of_the_whole_container_names_the_function_and_the_rise():
    pod = add_stack(PodFacts().out_of_memory(), 12, function="earlier")
    add_stack(pod, 19.6, "memory", calling="pandas.read_parquet", **GROWTH)
    assert describe(pod) == (
        f"Killed: out of memory, {PLACE}, calling `pandas.read_parquet`. "
        "Peak 512 MiB of a 512 MiB limit. Memory rose from 0.4 to 4 GiB in 12 s. "
        "The stack is from its last second."
    )


def test_an_old_stack_is_only_where_the_task_was_last_seen():
    pod = add_stack(start(), 20).deleting(58).exited(60, 143)
    assert describe(pod) == (
        f"Killed: its pod was deleted, last seen {PLACE}. The stack is from 40 s before its end."
    )


@pytest.mark.parametrize(("signal", "reason"), [(9, "killed"), (11, "crash")])
def test_a_signal_names_the_function(signal, reason):
    pod = add_stack(start(), 20, reason, calling="ctypes.string_at")
    text = describe(pod.ended(20, "failed", signal=signal))
    assert f", {PLACE}, calling `ctypes.string_at`. " in text
    assert ("It had crashed in native code." in text) == (reason == "crash")


def test_a_crash_is_shown_while_airflows_handler_keeps_the_process_alive():
    assert describe(add_stack(add_stack(start(), 20, "crash"), 30)) == (
        f"Running. It crashed in native code, {PLACE}. Its process has not exited: stop the task."
    )


def test_a_time_out_keeps_its_stack_while_the_task_cleans_up():
    pod = add_stack(start(), 1030, "timeout", waiting_on="lock", activity="idle", silent_since=10)
    add_stack(pod, 1031, function="on_kill").ended(1032, "failed", timed_out=True)
    assert describe(pod) == (
        f"Failed: it ran past its execution_timeout, {PLACE}, waiting on a lock. "
        "It had printed nothing for 17 min and was idle. The stack is from 2 s before its end."
    )


def test_a_killed_child_is_placed_by_the_stack_near_the_limit_and_not_by_a_later_one():
    pod = add_stack(start(), 12, "memory", waiting_on="child", child="sort")
    add_stack(pod, 19, function="later").ended().exited().used(oom_kills=1)
    assert describe(pod).startswith(
        "Succeeded, but a child process was killed, out of memory, "
        f"while the task was {PLACE}, waiting on the child process `sort`."
    )


def test_a_thread_is_said_to_be_one():
    thread = ThreadStack((StackFrame("fill", "etl.py", 5, True),))
    pod = add_stack(PodFacts().out_of_memory(), 19, "memory", threads=(thread,))
    assert describe(pod).startswith("Killed: out of memory, in `fill` (etl.py:5) in a thread.")


def test_a_virtualenv_or_bash_task_names_its_child_and_says_that_no_more_is_known():
    fields = {"own": False, "external": "process", "child": "python3"}
    text = describe(add_stack(PodFacts().out_of_memory(), 19, "memory", **fields))
    assert "`python3`" in text
    assert text.endswith("The stack of a child process cannot be seen.")
    assert "load_all" not in text


def test_the_launchers_stack_is_not_given_for_its_pods_oom_kill():
    launched = PodFacts(role="operator").up(8).exited(18, 137, "OOMKilled")
    launcher = add_stack(start(), 17).ended(20, "failed", error_type="AirflowException")
    summary = summarize_pods(launcher, launched)
    assert (summary.cause.kind, summary.location) == ("oom_killed", None)


@pytest.mark.parametrize("ended", [{}, {"state": "failed", "error": "x"}, {"state": "deferred"}])
def test_an_attempt_that_ends_by_itself_has_no_location(ended):
    assert summarize_pods(add_silence(start(), 400).ended(500, **ended)).location is None


def test_a_silent_attempt_says_where_it_waits_until_it_prints_again():
    pod = add_silence(start(), 310)
    assert describe(pod, now=NOON + 440) == (
        f"Running. No output for 7 min. Idle {PLACE}, waiting on 10.2.3.4:5432."
    )
    assert describe(add_stack(pod, 450)) == "Running."


def test_a_hung_attempt_that_someone_stops_says_where_it_hung():
    pod = add_silence(start(), 310).ended(400, "server_terminated", intervention="marked_failed")
    assert describe(pod).startswith(f"Stopped: marked failed in Airflow. It was last seen {PLACE}")
