"""The pods that a task launches add up by role, and a role's failures explain the attempt."""

from podlight.explain.attempt import describe_outcome
from podlight.explain.closing import compose_lines
from podlight.explain.pod_roles import describe_outliving
from tests.support.facts import PodFacts, summarize_pods
from tests.support.spark import make_launched, run_spark


def list_lines(*pods):
    return {line.topic: line.text for line in compose_lines(summarize_pods(*pods))}


def test_executors_that_ran_out_of_memory_are_the_cause():
    lines = list_lines(*run_spark(PodFacts(), 20, killed=3))

    assert lines["outcome"] == (
        "Failed: 3 of 20 executors ran out of memory (limit 8 GiB). Raise the executor memory "
        "limit to 12Gi or more, with spark.executor.memoryOverhead."
    )
    assert lines["roles"].startswith("Launched 1 driver: CPU 30 s (request 1 core), memory peak 1")
    assert "outliving" not in lines


def test_a_job_that_survives_an_oom_kill_succeeds_and_says_so():
    summary = summarize_pods(*run_spark(PodFacts(), 4, killed=1, state="success"))

    assert (summary.state, summary.cause.kind) == ("success", "oom_child")
    assert describe_outcome(summary).startswith("Succeeded, but 1 of 4 executors ran out of memory")


def test_executors_that_their_driver_deleted_are_no_failure():
    assert summarize_pods(*run_spark(PodFacts(), 4, state="success")).cause is None
    failed = summarize_pods(*run_spark(PodFacts(), 4))
    assert describe_outcome(failed) == "Failed: its driver exited with code 1."
    assert "The task raised AirflowException: Cannot execute" in failed.cause.evidence


def test_a_driver_that_ran_out_of_memory_comes_before_its_executors():
    task = PodFacts().up().started()
    driver = make_launched(task, "driver").up(10).exited(50, 137, "OOMKilled")
    executor = make_launched(task, "executor").up(20).exited(40, 137, "OOMKilled")
    task.ended(55, "failed", error_type="AirflowException")

    outcome = describe_outcome(summarize_pods(task, driver, executor))
    assert outcome == "Failed: its driver ran out of memory (limit 8 GiB)."


def test_the_tasks_own_timeout_and_a_later_oom_kill_are_not_blamed_on_executors():
    for ended, killed_at, kind in (({"timed_out": True}, 40, "timeout"), ({}, 90, "exception")):
        task = PodFacts().up().started().ended(55, "failed", error_type="Error", **ended)
        executor = make_launched(task, "executor").up(20).exited(killed_at, 137, "OOMKilled")
        assert summarize_pods(task, executor).cause.kind == kind


def test_a_pending_executor_does_not_make_a_running_task_wait():
    task = PodFacts().up().started()
    driver = make_launched(task, "driver").up(10)
    executor = make_launched(task, "executor").created(20)
    executor.condition(21, "PodScheduled", "False", reason="Unschedulable")

    summary = summarize_pods(task, driver, executor)
    assert (summary.state, summary.cause) == ("running", None)


def test_pods_that_outlive_their_task_are_called_out():
    task = PodFacts().whole()
    head = make_launched(task, "head", label="ray.io/node-type").up(10)
    assert list_lines(task, head)["outliving"] == (
        "1 head pod is still running after the task ended, and is charged to it when it ends."
    )

    said = describe_outliving(summarize_pods(task, head.exited(620)))
    assert said.startswith("Its head pod ended 10 m")
