import pytest

from podlight.tracker.message import format_plain
from tests.support.exporter import InProcessExporter
from tests.support.facts import NOON, PodFacts, make_attempt
from tests.tracker.helpers import UNUSED_URL, ask_report, list_posted, run_jobs
from tests.tracker.seeding import DAY, HOUR

INSTALLS = {"airflow": {"airflow_url": "https://airflow.example.com/", "team": "data"}, "ml": {}}


@pytest.fixture
def open_exporter(tmp_path):
    """For an exporter that was first started at noon."""

    def open_exporter(routes=None, ledger_url="", **tracker):
        routes = {name: {"url": UNUSED_URL, **one} for name, one in (routes or {"all": {}}).items()}
        in_process = InProcessExporter(
            tmp_path, ledger_url, installs=INSTALLS, tracker={"routes": routes, **tracker}
        )
        in_process.now = NOON
        return in_process

    return open_exporter


def end(state="failed", attempt=None, started=None, pod=None, **ended):
    pod = pod or PodFacts(attempt)
    pod.up().started(**{"owner": "ann", **(started or {})})
    ended = {"error_type": "ValueError", "error": "bad row", **ended} if state != "success" else {}
    return pod.ended(state=state, **ended).exited().used().shipped()


def settle(in_process, *pods):
    in_process.merge(*pods)
    for _ in range(2):
        run_jobs(in_process, 130)


def list_titles(in_process, route="all"):
    return [message.title for message in list_posted(in_process, route)]


def test_a_failure_is_sent_once_with_its_cause_figures_and_link(open_exporter, ledger_url):
    with open_exporter(ledger_url=ledger_url) as in_process:
        pod = end(attempt=make_attempt(run="manual__2027-01-02T12:00:00+00:00", try_number=2))
        facts = list(pod.facts)
        settle(in_process, pod)
        in_process.restart()
        pod.facts = facts
        settle(in_process, pod)
        (message,) = list_posted(in_process)
    assert message.title == "airflow: etl.load failed"
    text = format_plain(message)
    assert "Try 2: Failed: ValueError: bad row." in text
    assert "memory peak 200 MiB (request 256 MiB, limit 512 MiB)" in text
    assert "Estimated cost" in text
    assert (
        "https://airflow.example.com/dags/etl/runs/manual__2027-01-02T12%3A00%3A00%2B00%3A00"
        "/tasks/load?try_number=2\n"
    ) in text
    assert "/tasks/load/plugin/podlight-attempt?try_number=2\n" in text


@pytest.mark.parametrize(
    ("pod", "titles"),
    [
        (end("success"), []),
        (end("up_for_retry"), []),
        (end("up_for_retry", timed_out=True), ["airflow: etl.load timed out"]),
        (end("server_terminated"), ["airflow: etl.load was stopped"]),
        (PodFacts().out_of_memory(), ["airflow: etl.load failed"]),
        (end(started={"tags": ("nightly", "remediate=false")}), []),
    ],
)
def test_which_ends_are_sent(open_exporter, pod, titles):
    with open_exporter() as in_process:
        settle(in_process, pod)
        assert list_titles(in_process) == titles
        assert in_process.metric("attempts_total") == 1


def test_a_pod_label_silences_notices(open_exporter):
    pod = PodFacts()
    pod.pod["metadata"]["labels"]["remediate"] = "false"
    with open_exporter() as in_process:
        settle(in_process, end(pod=pod))
        assert list_titles(in_process) == []


def test_a_first_start_sends_nothing_of_history(open_exporter):
    with open_exporter() as in_process:
        old = PodFacts(make_attempt("old"), start=NOON - DAY).up().started()
        orphan = PodFacts(make_attempt("orphan"), role="worker", start=NOON - DAY).started()
        in_process.merge(old, orphan)
        run_jobs(in_process)
        settle(in_process, old.ended(state="failed").exited())
        assert list_titles(in_process) == []


def test_what_failed_while_the_exporter_was_down_is_sent(open_exporter):
    with open_exporter() as in_process:
        in_process.now += DAY
        in_process.restart()
        settle(in_process, end())
        assert list_titles(in_process) == ["airflow: etl.load failed"]


def test_a_runaway_task_is_sent_once_while_it_runs(open_exporter, ledger_url):
    with open_exporter(ledger_url=ledger_url) as in_process:
        pod = PodFacts().up().started()
        in_process.merge(pod)
        run_jobs(in_process, 479 * 60)
        run_jobs(in_process, 59)
        assert list_titles(in_process) == []
        run_jobs(in_process, 60)
        run_jobs(in_process, 60)
        (message,) = list_posted(in_process)
        assert "Still running, now for 8 h. The threshold is 8 h." in format_plain(message)
        in_process.restart()
        run_jobs(in_process, HOUR)
        settle(in_process, pod.ended(9 * HOUR).exited(9 * HOUR))
        assert list_titles(in_process) == ["airflow: etl.load exceeded its time threshold"]


def test_the_last_rule_that_matches_sets_a_threshold(open_exporter):
    rules = [{"dag": "etl", "minutes": 5}, {"task": "slow_*", "minutes": 0}]
    attempts = (make_attempt(), make_attempt("slow_one"), make_attempt(dag="other"))
    with open_exporter(thresholds=rules) as in_process:
        in_process.now += 300
        settle(in_process, *(PodFacts(one).up().started() for one in attempts))
        assert list_titles(in_process) == ["airflow: etl.load exceeded its time threshold"]


def start_large(index, cpu="16", memory="1Gi"):
    pod = PodFacts(make_attempt(map_index=index))
    pod.pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": cpu, "memory": memory}}
    return pod


def test_mapped_instances_count_together_towards_the_size_threshold(open_exporter):
    with open_exporter() as in_process:
        settle(in_process, start_large(0).up(), start_large(1).up(), start_large(2).created())
        assert list_titles(in_process) == []
        settle(in_process, start_large(3).up())
        settle(in_process, start_large(4).up())
        (message,) = list_posted(in_process)
    assert "Holds 48 cores and 3 GiB" in format_plain(message)


def test_a_large_attempt_that_was_over_between_two_checks_is_sent(open_exporter):
    with open_exporter() as in_process:
        settle(in_process, start_large(-1, "1", "200Gi").whole())
        assert list_titles(in_process) == ["airflow: etl.load exceeded its size threshold"]


def test_a_thousand_mapped_failures_over_twenty_minutes_make_one_message(open_exporter):
    worker = PodFacts(role="worker")

    def start(wave):
        for index in range(wave * 100, wave * 100 + 100):
            worker.attempt = make_attempt(map_index=index)
            worker.started(wave * 130, None)

    with open_exporter() as in_process:
        start(0)
        for wave in range(10):
            for index in range(wave * 100, wave * 100 + 100):
                worker.attempt = make_attempt(map_index=index)
                worker.ended(wave * 130 + 60, "failed", error_type="KeyError")
            if wave < 9:
                start(wave + 1)
            in_process.merge(worker)
            run_jobs(in_process, 130)
        run_jobs(in_process, 130)
        (message,) = list_posted(in_process)
    assert message.title == "airflow: etl.load failed in 1,000 attempts"
    assert "/tasks/load/mapped/0?try_number=1" in format_plain(message)
    assert len(format_plain(message)) < 1000


def test_a_mapped_failure_does_not_wait_for_ever_for_a_slow_sibling(open_exporter):
    with open_exporter() as in_process:
        settle(
            in_process,
            end(attempt=make_attempt(map_index=0)),
            PodFacts(make_attempt(map_index=1)).up(),
        )
        assert list_titles(in_process) == []
        run_jobs(in_process, 1800)
        assert list_titles(in_process) == ["airflow: etl.load failed"]


def test_failures_at_one_time_share_a_message_but_installs_never_do(open_exporter):
    pods = [end(attempt=make_attempt(f"task{n}")) for n in range(25)]
    with open_exporter() as in_process:
        settle(in_process, *pods, end(pod=PodFacts(install="ml")))
        many, one = sorted(list_posted(in_process), key=lambda message: message.title)
    assert (many.title, one.title) == ("airflow: 25 notices about 25 tasks", "ml: etl.load failed")
    assert all(f"etl.task{n}" in format_plain(many) for n in range(25))


def test_routes_choose_by_install_team_owner_tag_and_event(open_exporter):
    routes = {
        "install": {"installs": ["ml"]},
        "team": {"teams": ["data"]},
        "owner": {"owners": ["bo"]},
        "tag": {"tags": ["gold", "silver"]},
        "both": {"owners": ["bo"], "installs": ["ml"]},
        "event": {"notices": ["too_long"]},
    }
    ours = end(attempt=make_attempt("ours"), started={"owner": "ann, bo"})
    theirs = end(pod=PodFacts(make_attempt("theirs"), install="ml"), started={"tags": ("gold",)})
    with open_exporter(routes) as in_process:
        settle(in_process, ours, theirs)
        heard = {name: list_titles(in_process, name) for name in routes}
    ours, theirs = ["airflow: etl.ours failed"], ["ml: etl.theirs failed"]
    assert list(heard.values()) == [theirs, ours, ours, theirs, [], []]


def test_a_pod_that_never_started_goes_to_the_tasks_known_owner(open_exporter):
    with open_exporter({"all": {"owners": ["ann"]}}) as in_process:
        settle(in_process, end("success"))
        settle(in_process, PodFacts(make_attempt(run="r2")).created().placed().deleted(20))
        assert list_titles(in_process) == ["airflow: etl.load failed"]


def test_a_run_that_is_made_again_has_its_own_notice_count_charge_and_gauges(open_exporter):
    def fail(start, peak):
        started = {"ti_id": f"id-{start}", "run_started_at": start - 5}
        return end(pod=PodFacts(start=start), started=started, peak_rss_bytes=peak)

    with open_exporter() as in_process:
        settle(in_process, fail(NOON, 300 << 20))
        settle(in_process, fail(NOON + 250, 100 << 20))
        assert list_titles(in_process) == ["airflow: etl.load failed"] * 2
        assert in_process.closing_lines().count("Failed: ValueError: bad row.") == 2
        totals = ask_report(in_process).period.totals
        assert in_process.metric("failures_total") == totals.failures == 2
        assert in_process.metric("cost_total") == pytest.approx(totals.cost)
        assert in_process.metric("task_peak_memory_bytes") == 100 << 20
