"""A real agent process, and all that a kubelet does to log files."""

import os
import signal
import time

from podlight.model.facts.pod import PodState
from tests.support.node import PodLog, attempt, framed
from tests.support.waiting import wait_for


def numbered(name, count, start=0):
    return [f"{name} {number}" for number in range(start, start + count)]


def test_a_pod_that_lives_200_ms_loses_no_line(node, loki):
    node.start(loki={"url": loki.url}, agent={"flush_seconds": 0.4})
    logs = [node.task(f"short-{number}") for number in range(20)]
    for log in logs:
        log.print(*numbered(log.pod["metadata"]["name"], 50))
    time.sleep(0.2)
    for log in logs:
        node.delete(log)

    for number in range(20):
        shipped = node.facts.delivered(attempt(f"short-{number}"))
        assert (shipped.lines, shipped.lost, shipped.gap) == (50, {}, False)
        assert loki.lines(task_id=f"short-{number}") == numbered(f"short-{number}", 50)
    assert any(fact.body.deleted for fact in node.facts.of(PodState, attempt("short-0")))


def test_a_pod_that_the_api_has_forgotten_is_known_by_its_lines(node, loki):
    log = node.task("forgotten", known=False)
    PodLog(node.logs_dir, log.pod, "git-sync").print("cloned")
    PodLog(node.logs_dir, log.pod, "dbt").print("withheld")
    log.print("booting", framed("hello", attempt("forgotten"), ""), "working")
    node.pod("stranger", {}, known=False).print("not Airflow's")
    agent = node.start(loki={"url": loki.url})

    wait_for(lambda: agent.metric("lines_withheld_total", reason="sidecar") == 1)
    wait_for(lambda: len(loki.entries) == 3)
    assert loki.lines(task_id="forgotten", container="base") == ["booting", "working"]
    assert loki.lines(task_id="forgotten", container="git-sync") == ["cloned"]


def test_a_pod_reported_after_its_deletion_and_a_crash_is_shipped(node, loki):
    agent = node.start(loki={"url": loki.url})
    log = node.task("late", known=False)
    log.print("only line")
    wait_for(lambda: agent.metric("logs", state="waiting") == 1)
    log.delete()
    wait_for(lambda: list(node.state_dir.rglob("0.log")))
    agent.kill()

    node.start(loki={"url": loki.url})
    node.api.put(log.pod)
    assert node.facts.delivered(attempt("late")).lines == 1
    assert loki.lines(task_id="late") == ["only line"]
    wait_for(lambda: not list(node.state_dir.rglob("0.log")))


def test_shipping_goes_on_while_the_api_is_down_or_its_watch_expires(node, loki):
    log = node.task("steady")
    agent = node.start(loki={"url": loki.url})
    log.print("before")
    wait_for(loki.lines)
    agent.stop()

    node.api.down = True
    agent = node.start(loki={"url": loki.url})
    log.print("during")
    node.task("unseen").print("waited")
    wait_for(lambda: loki.lines(task_id="steady") == ["before", "during"])
    assert agent.metric("problem", cause="kubernetes") == 1

    node.api.down = False
    wait_for(lambda: loki.lines(task_id="unseen") == ["waited"])
    node.api.expire()
    node.task("after").print("relisted")
    wait_for(lambda: loki.lines(task_id="after") == ["relisted"])


def test_three_rotations_while_stopped_lose_and_repeat_nothing(node, loki):
    log = node.task("rotating")
    log.print(*numbered("line", 10))
    agent = node.start(loki={"url": loki.url})
    wait_for(lambda: len(loki.entries) == 10)
    agent.stop()
    for start in (10, 20, 30):
        log.print(*numbered("line", 10, start))
        log.rotate()
    log.print(*numbered("line", 10, 40))
    assert len(list(log.folder.glob("*.gz"))) == 2

    node.start(loki={"url": loki.url})
    node.finish(log)
    assert not node.facts.delivered(attempt("rotating")).gap
    assert (loki.lines(), loki.duplicates) == (numbered("line", 50), 0)


def test_rotations_that_were_deleted_unread_are_a_gap(node, loki):
    log = node.task("flood")
    log.print("first")
    agent = node.start(loki={"url": loki.url})
    wait_for(loki.lines)
    agent.stop()
    for number in range(6):
        log.print(f"file {number}")
        log.rotate(keep=3)

    agent = node.start(loki={"url": loki.url})
    node.finish(log)
    assert node.facts.delivered(attempt("flood")).gap
    assert loki.lines() == ["first", "file 4", "file 5"]
    assert agent.metric("gaps_total") == 1


def test_a_new_file_in_a_reused_inode_is_read_from_its_start(node, loki):
    log = node.task("reused")
    log.print("old")
    agent = node.start(loki={"url": loki.url})
    wait_for(loki.lines)
    agent.stop()
    log.path.write_bytes(b"")
    log.print("a new and longer line", "second")

    node.start(loki={"url": loki.url})
    wait_for(lambda: loki.lines() == ["old", "a new and longer line", "second"])


def test_each_restart_of_a_container_is_shipped_with_its_last_unfinished_line(node, loki):
    node.start(loki={"url": loki.url})
    first = node.task("restarting")
    first.print("run 0")
    first.write(first.path.read_bytes().replace(b"F run 0", b"P no newline"))
    PodLog(node.logs_dir, first.pod, restart=1).print("run 1")

    assert node.facts.delivered(attempt("restarting")).restart == 0
    wait_for(lambda: sorted(loki.lines()) == ["no newline", "run 0", "run 1"])


def test_a_first_install_ships_old_logs_and_ended_tasks(node, loki):
    now = time.time_ns()
    for hours in range(30):
        log = node.task(f"old-{hours}")
        log.print("begun", nanos=now - (hours + 3) * 3600 * 10**9)
        log.print("ended", nanos=now - hours * 3600 * 10**9)
        node.finish(log)
    ancient = node.task("ancient")
    ancient.print("past retention", nanos=now - 30 * 86400 * 10**9)
    node.finish(ancient)
    agent = node.start(loki={"url": loki.url})

    for hours in range(30):
        assert node.facts.delivered(attempt(f"old-{hours}")).lost == {}
        assert loki.lines(task_id=f"old-{hours}") == ["begun", "ended"]
    too_old = node.facts.delivered(attempt("ancient"))
    assert (too_old.lost, too_old.gap) == ({}, True)
    assert agent.metric("lines_too_old_total") == 1
    assert agent.metric("lines_lost_total") == agent.metric("gaps_total") == 0


def test_a_quiet_log_wakes_when_it_is_written_to_or_rotated(node, loki):
    written, rotated = node.task("written"), node.task("rotated")
    agent = node.start(loki={"url": loki.url})

    def sleepers():
        info = f"/proc/{agent.process.pid}/fdinfo"
        texts = []
        for descriptor in os.listdir(info):
            if "inotify" in os.path.realpath(f"/proc/{agent.process.pid}/fd/{descriptor}"):
                with open(f"{info}/{descriptor}") as file:
                    texts.append(file.read())
        return "".join(texts).count("mask:80000002")

    wait_for(lambda: sleepers() == 2)
    written.print("awake")
    rotated.rotate()
    rotated.print("awake")
    wait_for(lambda: loki.lines() == ["awake", "awake"], seconds=30)


def test_logs_are_found_after_the_inotify_queue_overflowed(node, loki):
    log = node.task("noisy")
    agent = node.start(loki={"url": loki.url})
    agent.process.send_signal(signal.SIGSTOP)
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        events = int(limit.read())
    names = [log.folder / "a", log.folder / "b"]
    names[0].touch()
    for turn in range(events // 2 + 1):
        names[turn % 2].rename(names[1 - turn % 2])
    node.task("missed", known=False).print(framed("hello", attempt("missed"), ""), "found")
    agent.process.send_signal(signal.SIGCONT)

    wait_for(lambda: loki.lines(task_id="missed") == ["found"], seconds=30)


def test_logs_are_polled_when_inotify_has_no_watches_left(node, loki, tmp_path):
    # The real limit belongs to the whole machine, so the call is made to fail in this process only.
    (tmp_path / "sitecustomize.py").write_text(
        "import errno, podlight.agent.inotify\n"
        "def refuse(*args): raise OSError(errno.ENOSPC, 'No space left on device')\n"
        "podlight.agent.inotify.Inotify.add_watch = refuse\n"
    )
    agent = node.start(loki={"url": loki.url}, env={"PYTHONPATH": str(tmp_path)})
    log = node.task("polled")
    log.print("one")
    wait_for(loki.lines, seconds=30)
    log.rotate()
    log.print("two")

    wait_for(lambda: loki.lines() == ["one", "two"], seconds=30)
    assert agent.metric("problem", cause="inotify") == 1
    assert "max_user_watches" in agent.output()


def test_an_unreadable_file_stops_no_other_and_is_tried_again(node, loki, tmp_path):
    bad = node.task("bad")
    bad.path.unlink()
    bad.path.symlink_to(tmp_path / "elsewhere")
    damaged = node.task("damaged")
    (damaged.folder / "0.log.20270102-000000.gz").write_bytes(b"not gzip")
    damaged.print("live file")
    node.task("good").print("fine")
    agent = node.start(loki={"url": loki.url})

    wait_for(lambda: sorted(loki.lines()) == ["fine", "live file"])
    assert agent.metric("logs", state="unreadable") == 2
    bad.print("readable now")
    wait_for(lambda: loki.lines(task_id="bad") == ["readable now"])
    node.finish(damaged)
    assert node.facts.delivered(attempt("damaged")).gap


def test_with_too_few_descriptors_logs_take_turns_and_none_is_repeated(node, splunk):
    settings = {"splunk": {"url": splunk.url, "token": splunk.token}}
    logs = [node.task(f"task-{number}") for number in range(60)]
    for log in logs:
        log.print("first")
    agent = node.start(**settings)
    wait_for(lambda: len(splunk.entries) == 60)
    agent.stop()
    for log in logs:
        log.print("second")

    agent = node.start(prefix=["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"], **settings)
    wait_for(lambda: len(splunk.entries) > 70)
    assert agent.metric("problem", cause="open_files") == 1
    assert "ulimit -n" in agent.output()
    for log in logs:
        node.finish(log)
    for number in range(60):
        assert not node.facts.delivered(attempt(f"task-{number}")).gap
        assert splunk.lines(task_id=f"task-{number}") == ["first", "second"]


def test_a_log_that_the_agent_may_not_read_is_diagnosed(node, loki, tmp_path):
    # No mode keeps root out, so the call is made to fail in this process only.
    (tmp_path / "sitecustomize.py").write_text(
        "import os\n"
        "def refuse(path, *args, open=os.open, **options):\n"
        "    if '_private_' in str(path): raise OSError(13, 'Permission denied')\n"
        "    return open(path, *args, **options)\n"
        "os.open = refuse\n"
    )
    node.task("private").print("unread")
    agent = node.start(loki={"url": loki.url}, env={"PYTHONPATH": str(tmp_path)})
    wait_for(lambda: agent.metric("problem", cause="permissions") == 1)
    assert "conmon before 2.1.13 creates them with mode 0600" in agent.output()
