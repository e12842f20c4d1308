import threading

from podlight.exporter.outbox import OutboxDispatcher
from podlight.ledger import outbox
from podlight.model.errors import PodlightError
from tests.support.waiting import wait_for


def post(in_process, *messages):
    with in_process.ledger.write() as transaction:
        outbox.post(transaction, "test", messages)


def open_courier(in_process, deliver):
    courier = OutboxDispatcher(
        in_process.ledger, in_process.process.health, "test", deliver, batch=2
    )
    in_process.process.couriers.append(courier)
    return courier


def go_round(in_process, courier, rounds):
    for _ in range(rounds):
        courier.run()
        courier.finish(60)
        in_process.now += 30


def test_a_lane_is_retried_in_order_and_delivered_once(in_process):
    got, failures = [], [PodlightError("down")] * 2

    def deliver(lane, payloads):
        if failures:
            raise failures.pop()
        got.extend(payloads)

    post(in_process, ("a", b"1"), ("a", b"2"), ("a", b"3"))
    go_round(in_process, open_courier(in_process, deliver), 6)
    assert got == [b"1", b"2", b"3"]
    assert in_process.metric("outbox_messages", channel="test") == 0


def test_a_lane_that_hangs_holds_up_no_other(in_process):
    got, released = [], threading.Event()
    courier = open_courier(
        in_process, lambda lane, _: released.wait() if lane == "a" else got.append(lane)
    )
    post(in_process, ("a", b""), *[("b", b"")] * 4)
    wait_for(lambda: courier.run() or len(got) == 2, "the other lane")
    released.set()


def test_what_cannot_be_delivered_for_a_day_is_dropped_and_counted(in_process):
    def refuse(lane, payloads):
        raise PodlightError("down")

    courier = open_courier(in_process, refuse)
    post(in_process, ("a", b""))
    go_round(in_process, courier, 2)
    assert in_process.metric("outbox_oldest_seconds", channel="test") == 30
    in_process.now += 86400
    go_round(in_process, courier, 1)
    assert in_process.metric("outbox_expired_total", channel="test") == 1
