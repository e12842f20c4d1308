import pytest

from podlight.explain.attempt import describe_outcome
from podlight.model.facts.pod import NodeState, PodMissing, PodWarning
from tests.support.facts import MIB, NOON, PodFacts, make_attempt, summarize_pods


def verdict(*sources):
    summary = summarize_pods(*sources)
    return summary.state, summary.cause and summary.cause.kind


@pytest.mark.parametrize(
    ("sample", "state", "cause"),
    [
        ("success", "unknown", None),
        ("exit1", "failed", "exit_code"),
        ("oom-main", "failed", "oom_killed"),
        ("oom-child-exit0", "unknown", "oom_child"),
        ("oom-child-exit1", "failed", "oom_child"),
        ("evicted-emptydir", "failed", "evicted"),
        ("deadline", "failed", "deadline"),
        ("deleted-running", "failed", "pod_deleted"),
        ("deleted-force", "failed", "pod_deleted"),
        ("start-error", "failed", "start_error"),
        ("pull-failure", "waiting", "image_pull"),
        ("unschedulable", "waiting", "unschedulable"),
    ],
)
def test_the_last_state_of_a_real_pod_is_enough(sample, state, cause):
    assert verdict(PodFacts().sample(sample)) == (state, cause)


def test_an_oom_kill_gives_the_peak_the_limit_and_its_evidence():
    summary = summarize_pods(PodFacts(name="big").out_of_memory())
    assert describe_outcome(summary) == "Killed: out of memory. Peak 512 MiB of a 512 MiB limit."
    assert summary.cause.evidence == (
        "Pod big: container base ended as OOMKilled with exit code 137",
    )


def test_a_task_fails_though_its_pod_succeeds():
    summary = summarize_pods(PodFacts().whole("up_for_retry", error_type="KeyError", error="'id'"))
    assert (summary.state, summary.will_retry) == ("failed", True)
    assert describe_outcome(summary) == "Failed: KeyError: 'id'."


def test_a_time_out_is_not_just_an_exception():
    pod = PodFacts().whole("failed", error_type="AirflowTaskTimeout", timed_out=True)
    assert verdict(pod) == ("failed", "timeout")


def test_a_plain_sigkill_is_not_called_oom():
    assert verdict(PodFacts().whole("failed", signal=9)) == ("failed", "killed")
    assert verdict(PodFacts().up().started().exited(20, 137).used(oom_kills=0)) == (
        "failed",
        "killed",
    )


def test_an_oom_kill_of_the_task_process_alone_is_found_in_status_or_cgroup():
    def killed():
        return PodFacts().up().started().ended(state="failed", signal=9)

    assert verdict(killed().exited(21, 0, "OOMKilled")) == ("failed", "oom_killed")
    assert verdict(killed().used(oom_kills=1)) == ("failed", "oom_killed")


def test_a_success_that_lost_a_child_to_oom_says_so():
    summary = summarize_pods(PodFacts().up().started().ended().exited(21, 0, "OOMKilled"))
    assert describe_outcome(summary).startswith("Succeeded, but a child process was killed")


def test_the_oom_kill_of_a_sidecar_is_not_the_tasks():
    pod = PodFacts()
    pod.pod["spec"]["containers"].append({"name": "proxy"})
    pod.up().started().ended().used(oom_kills=1)
    oom = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    pod.observe(21, containerStatuses=[{"name": "proxy", "state": oom}])
    assert verdict(pod) == ("success", None)


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("PreemptionByScheduler", "preempted"),
        ("EvictionByEvictionAPI", "evicted"),
        ("DeletionByPodGC", "node_lost"),
    ],
)
def test_a_disruption_outranks_the_exception_that_its_sigterm_raised(reason, cause):
    pod = PodFacts().up().started().condition(15, "DisruptionTarget", reason=reason).deleting(15)
    pod.ended(16, "failed", error_type="AirflowTaskTerminated").exited(17).deleted(19)
    assert verdict(pod) == ("failed", cause)
    assert "AirflowTaskTerminated" in summarize_pods(pod).cause.evidence[-1]


def test_a_deletion_after_the_failure_is_not_its_cause():
    pod = PodFacts().up().started().ended(20, "failed", error_type="ValueError").deleting(22)
    assert verdict(pod.exited(23).deleted(25)) == ("failed", "exception")


def test_a_pod_deleted_while_it_ran_is_known_though_it_exits_0():
    assert verdict(PodFacts().up().started().deleting(9).exited(10)) == ("failed", "pod_deleted")


def test_a_failed_init_container_is_named():
    pod = PodFacts()
    pod.pod["spec"]["initContainers"] = [{"name": "git-sync"}]
    failed = [{"name": "git-sync", "state": {"terminated": {"exitCode": 128, "reason": "Error"}}}]
    pod.created().placed().observe(4, phase="Failed", initContainerStatuses=failed)
    assert describe_outcome(summarize_pods(pod)) == (
        "Never started: its pod could not start. The init container git-sync exited with code 128."
    )


def test_a_pod_deleted_while_it_waited_keeps_the_reason():
    pod = PodFacts().created().placed().container(3, waiting={"reason": "ImagePullBackOff"})
    erased = {"exitCode": 137, "reason": "ContainerStatusUnknown"}
    pod.deleting(600).container(601, terminated=erased).observe(601, phase="Failed").deleted(602)
    assert verdict(pod) == ("failed", "image_pull")


def test_a_wait_that_has_passed_is_no_cause():
    pod = PodFacts().created().condition(1, "PodScheduled", "False", reason="Unschedulable")
    assert verdict(pod) == ("waiting", "unschedulable")
    assert verdict(pod.placed(60)) == ("waiting", None)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ('MountVolume.SetUp failed for volume "a" : secret "db" not found', "missing_secret"),
        ("Unable to attach or mount volumes: timed out", "missing_volume"),
    ],
)
def test_events_explain_a_pod_that_is_stuck_creating(message, cause):
    pod = PodFacts().created().placed().container(3, waiting={"reason": "ContainerCreating"})
    assert verdict(pod.say(4, PodWarning("FailedMount", message), False)) == ("waiting", cause)
    assert verdict(pod.running(90)) == ("running", None)


def test_a_secret_missing_from_the_environment_is_named():
    wait = {"reason": "CreateContainerConfigError", "message": 'secret "db" not found'}
    summary = summarize_pods(PodFacts().created().placed().container(3, waiting=wait))
    assert describe_outcome(summary) == (
        'Waiting: a Secret or ConfigMap is missing. secret "db" not found.'
    )


def test_a_silent_node_ends_nothing_until_kubernetes_gives_up_on_it():
    pod = PodFacts().up().started().say(60, NodeState("unreachable"), False)
    assert verdict(pod) == ("running", "node_lost")
    assert verdict(pod.deleting(360)) == ("failed", "node_lost")


def test_a_node_that_comes_back_is_forgiven():
    pod = PodFacts().up().started().say(60, NodeState("unreachable"), False)
    assert verdict(pod.say(90, NodeState("ready"), False)) == ("running", None)


def test_a_node_removed_after_the_task_failed_is_not_the_cause():
    pod = PodFacts().up().started().ended(state="failed", error_type="ValueError")
    assert verdict(pod.say(25, NodeState("deleted"), False)) == ("failed", "exception")


def test_a_pod_that_vanished_unseen_is_not_said_to_have_failed():
    assert verdict(PodFacts().up().started().say(99, PodMissing(), False)) == (
        "unknown",
        "pod_deleted",
    )


def test_an_operators_pod_explains_the_exception_in_its_launcher():
    launcher = PodFacts().whole("failed", error_type="AirflowException")
    child = PodFacts(role="operator").up(8).exited(18, 137, "OOMKilled")
    child.used(peak_kernel_bytes=512 * MIB)
    summary = summarize_pods(launcher, child)
    assert summary.cause.kind == "oom_killed"
    assert summary.used.peak_memory_bytes == 512 * MIB


def test_an_operators_pod_that_cannot_pull_is_why_the_attempt_waits():
    child = PodFacts(role="operator").created(9).placed(9)
    child.container(10, waiting={"reason": "ErrImagePull"})
    assert verdict(PodFacts().up().started(), child) == ("running", "image_pull")


def test_a_shared_workers_restart_kills_only_what_it_was_running():
    before = PodFacts(role="worker").up().started(7).restarted(20, 137, "OOMKilled")
    assert verdict(before) == ("failed", "oom_killed")
    after = PodFacts(role="worker").up().restarted(20, 137, "OOMKilled").started(30, 31)
    assert verdict(after) == ("running", None)


def test_on_a_shared_worker_only_a_fresh_oom_kill_explains_a_sigkill():
    def killed(counted_at):
        pod = PodFacts(role="worker").up().started().ended(500, "failed", signal=9)
        return verdict(pod.used(counted_at, final=False, oom_kills=1))

    assert killed(503) == ("failed", "oom_killed")
    assert killed(100) == ("failed", "killed")


def with_sidecar():
    pod = PodFacts()
    pod.pod["spec"]["containers"].append({"name": "proxy"})
    return pod.up().started()


@pytest.mark.parametrize("by_container", [None, {"base": 2}])
def test_exit_137_with_a_counted_kill_is_oom_whatever_the_runtime_calls_it(by_container):
    pod = PodFacts().up().started().exited(20, 137)
    assert verdict(pod.used(oom_kills=2, container_oom_kills=by_container)) == (
        "failed",
        "oom_killed",
    )


def test_a_sigkill_after_a_deletion_is_not_oom_for_an_earlier_kill():
    pod = PodFacts().up().started().deleting(10).exited(40, 137).used(42, oom_kills=1)
    assert verdict(pod) == ("failed", "pod_deleted")


def test_kills_that_are_counted_for_a_sidecar_do_not_mark_the_task():
    counted = {"oom_kills": 3, "container_oom_kills": {"proxy": 3}}
    assert verdict(with_sidecar().ended().used(**counted)) == ("success", None)
    assert verdict(with_sidecar().exited(20, 137).used(**counted)) == ("failed", "killed")


def test_with_an_older_agent_a_restarted_sidecar_explains_all_the_kills():
    last = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    pod = with_sidecar().ended().used(oom_kills=3)
    pod.observe(21, containerStatuses=[{"name": "proxy", "state": {}, "lastState": last}])
    assert verdict(pod) == ("success", None)


@pytest.mark.parametrize("reason", ["OOMKilled", "Error"])
def test_a_workers_oom_is_laid_to_the_task_that_grew(reason):
    def start(task, at):
        pod = PodFacts(make_attempt(task), "worker", name="worker")
        return pod.started(at, at + 1, start_date=NOON + at)

    worker = PodFacts(role="worker", name="worker").up().restarted(60, 137, reason)
    worker.used(62, final=False, oom_kills=5)
    done = start("done", 7).grew(9, 900).grew(12, 0).ended(12)
    hog, modest, idle = (
        start("hog", 20).grew(50, 400),
        start("modest", 21).grew(30, 90),
        start("idle", 22),
    )
    everything = worker, done, hog, modest, idle
    assert [verdict(one, *everything) for one in everything[1:]] == [
        ("success", None),
        ("failed", "oom_killed"),
        ("failed", "worker_died"),
        ("failed", "worker_died"),
    ]
    assert "Another task on it had grown to 400 MiB" in describe_outcome(
        summarize_pods(idle, *everything)
    )


def test_an_operators_pod_gives_its_exit_code_and_last_lines_and_no_dump():
    child = PodFacts(role="operator").up(8).exited(18, 3)
    error = "Pod job returned a failure.\nremote_pod: {'api_version': 'v1', 'kind'"
    launcher = PodFacts().whole("failed", error_type="AirflowException", error=error)
    cause = summarize_pods(launcher.relays(19, child, "no such table"), child).cause
    assert (cause.kind, cause.exit_code, cause.last_lines) == ("exit_code", 3, ("no such table",))
    assert cause.evidence[-1] == "The task raised AirflowException: Pod job returned a failure."


def test_a_reattached_pods_end_and_later_cost_go_to_the_try_that_attached():
    child = PodFacts(role="operator").created(8).placed(10).running(11)
    child.exited(110, 137, "OOMKilled").used(111, cpu_seconds=50, disk_read_bytes=1000)
    first = PodFacts(role="worker").started().ended(20, "up_for_retry", signal=9, cpu_seconds=0)
    second = PodFacts(make_attempt(try_number=2), "worker").started(28, 29).attaches(30, child)
    second.ended(112, "failed", error_type="AirflowException", cpu_seconds=0)

    def describe(launcher):
        summary = summarize_pods(launcher, first, second, child)
        pod, used = summary.intervals[0], summary.used
        times = pod.since - NOON, pod.until - NOON
        return summary.cause.kind, times, used.cpu_seconds, used.disk_read_bytes

    assert describe(first) == ("killed", (10, 30), 10, 200)
    assert describe(second) == ("oom_killed", (30, 110), 40, 800)


def test_another_task_cannot_attach_to_a_pod():
    child = PodFacts(role="operator").up(8).exited(18, 137, "OOMKilled")
    other = PodFacts(make_attempt("other"), "worker").started().attaches(9, child)
    assert verdict(other.ended(20, "failed", error_type="KeyError"), child) == (
        "failed",
        "exception",
    )


def test_what_happens_to_a_pod_after_its_launcher_ended_is_not_the_cause():
    child = PodFacts(role="operator").up(8).exited(90, 137, "OOMKilled")
    assert verdict(PodFacts().whole("failed", signal=9), child) == ("failed", "killed")
    assert verdict(PodFacts().whole("failed", error_type="OSError"), child) == (
        "failed",
        "exception",
    )
