import pytest

from podlight.explain.attempt import describe_outcome
from podlight.model.facts.pod import NodeState, PodMissing, PodWarning
from tests.support.facts import MIB, PodFacts, summarize_pods


def verdict(*stories):
    summary = summarize_pods(*stories)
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
    story = PodFacts().whole("failed", error_type="AirflowTaskTimeout", timed_out=True)
    assert verdict(story) == ("failed", "timeout")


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
    story = PodFacts()
    story.pod["spec"]["containers"].append({"name": "proxy"})
    story.up().started().ended().used(oom_kills=1)
    oom = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    story.observe(21, containerStatuses=[{"name": "proxy", "state": oom}])
    assert verdict(story) == ("success", None)


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("PreemptionByScheduler", "preempted"),
        ("EvictionByEvictionAPI", "evicted"),
        ("DeletionByPodGC", "node_lost"),
    ],
)
def test_a_disruption_outranks_the_exception_that_its_sigterm_raised(reason, cause):
    story = PodFacts().up().started().condition(15, "DisruptionTarget", reason=reason).deleting(15)
    story.ended(16, "failed", error_type="AirflowTaskTerminated").exited(17).deleted(19)
    assert verdict(story) == ("failed", cause)
    assert "AirflowTaskTerminated" in summarize_pods(story).cause.evidence[-1]


def test_a_deletion_after_the_failure_is_not_its_cause():
    story = PodFacts().up().started().ended(20, "failed", error_type="ValueError").deleting(22)
    assert verdict(story.exited(23).deleted(25)) == ("failed", "exception")


def test_a_pod_deleted_while_it_ran_is_known_though_it_exits_0():
    assert verdict(PodFacts().up().started().deleting(9).exited(10)) == ("failed", "pod_deleted")


def test_a_failed_init_container_is_named():
    story = PodFacts()
    story.pod["spec"]["initContainers"] = [{"name": "git-sync"}]
    failed = [{"name": "git-sync", "state": {"terminated": {"exitCode": 128, "reason": "Error"}}}]
    story.created().placed().observe(4, phase="Failed", initContainerStatuses=failed)
    assert describe_outcome(summarize_pods(story)) == (
        "Never started: its pod could not start. The init container git-sync exited with code 128."
    )


def test_a_pod_deleted_while_it_waited_keeps_the_reason():
    story = PodFacts().created().placed().container(3, waiting={"reason": "ImagePullBackOff"})
    erased = {"exitCode": 137, "reason": "ContainerStatusUnknown"}
    story.deleting(600).container(601, terminated=erased).observe(601, phase="Failed").deleted(602)
    assert verdict(story) == ("failed", "image_pull")


def test_a_wait_that_has_passed_is_no_cause():
    story = PodFacts().created().condition(1, "PodScheduled", "False", reason="Unschedulable")
    assert verdict(story) == ("waiting", "unschedulable")
    assert verdict(story.placed(60)) == ("waiting", None)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ('MountVolume.SetUp failed for volume "a" : secret "db" not found', "missing_secret"),
        ("Unable to attach or mount volumes: timed out", "missing_volume"),
    ],
)
def test_events_explain_a_pod_that_is_stuck_creating(message, cause):
    story = PodFacts().created().placed().container(3, waiting={"reason": "ContainerCreating"})
    assert verdict(story.say(4, PodWarning("FailedMount", message), False)) == ("waiting", cause)
    assert verdict(story.running(90)) == ("running", None)


def test_a_secret_missing_from_the_environment_is_named():
    wait = {"reason": "CreateContainerConfigError", "message": 'secret "db" not found'}
    summary = summarize_pods(PodFacts().created().placed().container(3, waiting=wait))
    assert describe_outcome(summary) == (
        'Waiting: a Secret or ConfigMap is missing. secret "db" not found.'
    )


def test_a_silent_node_ends_nothing_until_kubernetes_gives_up_on_it():
    story = PodFacts().up().started().say(60, NodeState("unreachable"), False)
    assert verdict(story) == ("running", "node_lost")
    assert verdict(story.deleting(360)) == ("failed", "node_lost")


def test_a_node_that_comes_back_is_forgiven():
    story = PodFacts().up().started().say(60, NodeState("unreachable"), False)
    assert verdict(story.say(90, NodeState("ready"), False)) == ("running", None)


def test_a_node_removed_after_the_task_failed_is_not_the_cause():
    story = PodFacts().up().started().ended(state="failed", error_type="ValueError")
    assert verdict(story.say(25, NodeState("deleted"), False)) == ("failed", "exception")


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
        story = PodFacts(role="worker").up().started().ended(500, "failed", signal=9)
        return verdict(story.used(counted_at, final=False, oom_kills=1))

    assert killed(503) == ("failed", "oom_killed")
    assert killed(100) == ("failed", "killed")
