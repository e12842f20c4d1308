import threading

from podlight.exporter.outbox import OutboxDispatcher
from podlight.ledger import outbox
from podlight.model.errors import PodlightError
from tests.support.waiting import wait_for


def post(in_process, *messages):
    with in_process.ledger.write() as transaction:
        outbox.post(transaction, "test", messages)


def open_dispatcher(in_process, deliver, **options):
    dispatcher = OutboxDispatcher(
        in_process.ledger, in_process.stats, "test", deliver, batch=2, **options
    )
    in_process.process.dispatchers.append(dispatcher)
    return dispatcher


def run_rounds(in_process, dispatcher, rounds):
    for _ in range(rounds):
        dispatcher.run()
        dispatcher.finish(60)
        in_process.now += 30


def test_a_destination_is_retried_in_order_and_delivered_once(in_process):
    got, failures = [], [PodlightError("down")] * 2

    def deliver(destination, payloads):
        if failures:
            raise failures.pop()
        got.extend(payloads)

    post(in_process, ("a", b"1"), ("a", b"2"), ("a", b"3"))
    run_rounds(in_process, open_dispatcher(in_process, deliver), 6)
    assert got == [b"1", b"2", b"3"]
    assert in_process.metric("outbox_messages", channel="test") == 0


def test_a_destination_that_hangs_holds_up_no_other(in_process):
    got, released = [], threading.Event()
    dispatcher = open_dispatcher(
        in_process,
        lambda destination, _: released.wait() if destination == "a" else got.append(destination),
    )
    post(in_process, ("a", b""), *[("b", b"")] * 4)
    wait_for(lambda: dispatcher.run() or len(got) == 2, "the other destination")
    released.set()


def test_what_cannot_be_delivered_for_a_day_is_dropped_and_counted(in_process):
    def refuse(destination, payloads):
        raise PodlightError("down")

    dispatcher = open_dispatcher(in_process, refuse)
    post(in_process, ("a", b""))
    run_rounds(in_process, dispatcher, 2)
    assert in_process.metric("outbox_oldest_seconds", channel="test") == 30
    in_process.now += 86400
    run_rounds(in_process, dispatcher, 1)
    assert in_process.metric("outbox_expired_total", channel="test") == 1


def test_messages_that_fail_while_later_ones_pass_are_set_aside_and_retried(in_process, caplog):
    got, bad = [], {b"1", b"2"}

    def deliver(destination, payloads):
        if bad.intersection(payloads):
            raise PodlightError("it said no")
        got.extend(payloads)

    dispatcher = open_dispatcher(in_process, deliver)
    post(in_process, *(("a", b"%d" % number) for number in range(1, 7)))
    run_rounds(in_process, dispatcher, 14)
    assert sorted(got) == [b"3", b"4", b"5", b"6"]
    counts = ("messages", "set_aside_messages", "refused_total", "oldest_seconds")
    assert [in_process.metric(f"outbox_{one}", channel="test") for one in counts] == [0, 2, 2, 0]
    assert "is set aside: it said no" in caplog.text

    bad.remove(b"2")
    in_process.now += 3600
    run_rounds(in_process, dispatcher, 4)
    assert got[4:] == [b"2"]
    assert [in_process.metric(f"outbox_{one}", channel="test") for one in counts] == [0, 1, 2, 0]


def test_a_long_outage_sets_nothing_aside_and_keeps_the_order(in_process):
    got, down = [], True

    def deliver(destination, payloads):
        if down:
            raise PodlightError("down")
        got.extend(payloads)

    dispatcher = open_dispatcher(in_process, deliver)
    post(in_process, ("a", b"1"), ("a", b"2"), ("a", b"3"))
    run_rounds(in_process, dispatcher, 10)
    down = False
    run_rounds(in_process, dispatcher, 3)
    assert (got, in_process.metric("outbox_refused_total")) == ([b"1", b"2", b"3"], 0)


def test_an_idle_destination_is_released(in_process):
    released = []
    dispatcher = open_dispatcher(in_process, lambda *_: None, release=released.append)
    post(in_process, ("a", b""))
    run_rounds(in_process, dispatcher, 2)
    assert released == []
    run_rounds(in_process, dispatcher, 12)
    assert released == ["a"]
