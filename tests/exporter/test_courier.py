import threading

from podlight.exporter.courier import Courier
from podlight.ledger import outbox
from podlight.model.errors import PodlightError
from tests.support.waiting import wait_for


def post(desk, *messages):
    with desk.ledger.write() as transaction:
        outbox.post(transaction, "test", messages)


def open_courier(desk, deliver):
    courier = Courier(desk.ledger, desk.process.health, "test", deliver, batch=2)
    desk.process.couriers.append(courier)
    return courier


def go_round(desk, courier, rounds):
    for _ in range(rounds):
        courier.run()
        courier.finish(60)
        desk.now += 30


def test_a_lane_is_retried_in_order_and_delivered_once(desk):
    got, failures = [], [PodlightError("down")] * 2

    def deliver(lane, payloads):
        if failures:
            raise failures.pop()
        got.extend(payloads)

    post(desk, ("a", b"1"), ("a", b"2"), ("a", b"3"))
    go_round(desk, open_courier(desk, deliver), 6)
    assert got == [b"1", b"2", b"3"]
    assert desk.metric("outbox_messages", channel="test") == 0


def test_a_lane_that_hangs_holds_up_no_other(desk):
    got, released = [], threading.Event()
    courier = open_courier(
        desk, lambda lane, _: released.wait() if lane == "a" else got.append(lane)
    )
    post(desk, ("a", b""), *[("b", b"")] * 4)
    wait_for(lambda: courier.run() or len(got) == 2, "the other lane")
    released.set()


def test_what_cannot_be_delivered_for_a_day_is_dropped_and_counted(desk):
    def refuse(lane, payloads):
        raise PodlightError("down")

    courier = open_courier(desk, refuse)
    post(desk, ("a", b""))
    go_round(desk, courier, 2)
    assert desk.metric("outbox_oldest_seconds", channel="test") == 30
    desk.now += 86400
    go_round(desk, courier, 1)
    assert desk.metric("outbox_expired_total", channel="test") == 1
