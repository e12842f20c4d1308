from podlight.exporter.sources.databases import connection_view
from podlight.exporter.sources.databases.connections import Connection
from podlight.exporter.sources.databases.holders import NOBODY, Addresses, Holder, name_holders
from podlight.model.attempt import AttemptId
from podlight.model.connection_tag import digest_attempt, format_tag
from podlight.model.facts.pod import ContainerState, Exit, PodState
from podlight.model.metrics.databases import DATABASE_HELD
from tests.exporter.databases.recorder import pick

IP = "10.0.0.7"
OLD, NEW = (Holder("pay", "task", AttemptId("etl", task, "run", -1, 1)) for task in ("old", "new"))


def note(addresses, holder, started, ended=None, seen=None):
    end = ended and Exit(0, "Completed", ended)
    main = ContainerState(name="base", kind="main", started_at=started, exit=end)
    state = PodState(phase="Succeeded" if ended else "Running", ip=IP, containers=(main,))
    addresses.update(str(holder), holder, state, seen or ended or started)


def name(addresses, now, *opened, tag="", running=(), known=None):
    connections = [Connection(str(at), IP, tag, now - at, "idle") for at in opened]
    digests = {digest_attempt(one): one for one in running}
    return name_holders("pay", connections, now, addresses, digests, known or {})


def test_connections_from_a_reused_address_go_to_the_pod_that_opened_each():
    addresses = Addresses()
    note(addresses, OLD, 100, 110)
    note(addresses, NEW, 120)

    assert list(name(addresses, 130, 105, 115, 125).values()) == [OLD, NOBODY, NEW]


def test_a_finished_pod_that_is_listed_late_does_not_take_its_address_back():
    addresses = Addresses()
    note(addresses, NEW, 120)
    note(addresses, OLD, 100, 110, seen=128)

    assert list(name(addresses, 130, 125).values()) == [NEW]


def test_a_pod_that_vanished_in_a_gap_of_the_watch_gives_up_its_address():
    addresses = Addresses()
    note(addresses, OLD, 100)
    addresses.end_all_but({str(OLD)}, 110)
    addresses.end_all_but({"another"}, 120)

    assert list(name(addresses, 130, 115, 125).values()) == [OLD, NOBODY]


def test_a_dead_pods_connections_stay_its_own_after_its_address_is_forgotten():
    addresses = Addresses()
    note(addresses, OLD, 100, 110)
    known = name(addresses, 115, 105)
    note(addresses, NEW, 5000)

    assert list(name(addresses, 5010, 105, known=known).values()) == [OLD]
    assert list(name(addresses, 5010, 105).values()) == [NOBODY]


def test_a_tag_tells_a_task_from_its_worker_once_the_task_is_known():
    addresses, worker, tag = Addresses(), Holder("pay", "worker"), format_tag(NEW.attempt)
    note(addresses, worker, 100)
    known = name(addresses, 110, 105, tag=tag)

    assert list(known.values()) == [worker]
    assert list(
        name(addresses, 120, 105, tag=tag, running=[NEW.attempt], known=known).values()
    ) == [NEW]


def test_another_installs_task_is_not_named_though_its_tag_is_the_same():
    addresses = Addresses()
    note(addresses, NEW._replace(install="staging"), 100)

    holders = name(addresses, 110, 105, tag=format_tag(NEW.attempt), running=[NEW.attempt])

    samples = connection_view.measure_holders("pay", holders.values())
    assert pick(samples, DATABASE_HELD, 0) == {("other", "", ""): 1}
    assert not connection_view.count_attempts("pay", holders.values())


def test_tasks_beyond_the_cap_are_counted_together():
    crowd = [Holder("pay", "task", AttemptId("etl", f"t{n}", "run", -1, 1)) for n in range(80)]

    held = pick(connection_view.measure_holders("pay", crowd + [NEW] * 8), DATABASE_HELD, 0)

    assert (len(held), held["task", "etl", "new"], held["task", "", ""]) == (51, 8, 31)


def test_long_names_give_tags_that_fit_and_differ():
    tags = {format_tag(AttemptId("é" * 200, "load", "run", index, 1)) for index in range(2)}

    assert [len(tag.encode("ascii")) for tag in tags] == [63, 63]
