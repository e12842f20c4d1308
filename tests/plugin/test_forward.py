import socket

import msgpack

from podlight.config.load import load_settings
from podlight_airflow.forward import MAX_WAITING_BYTES, Forwarder


def open_forwarder(endpoint):
    endpoint.bind(("127.0.0.1", 0))
    endpoint.settimeout(60)
    address = "{}:{}".format(*endpoint.getsockname())
    return Forwarder(load_settings(environ={"PODLIGHT_PLUGIN__FORWARD": address}))


def receive(endpoint, count):
    endpoint.listen()
    connection, _ = endpoint.accept()
    with connection, connection.makefile("rb", buffering=0) as stream:
        unpacker = msgpack.Unpacker(stream)
        return [unpacker.unpack()[2]["n"] for _ in range(count)]


def test_records_wait_in_order_for_an_endpoint_that_comes_up_late():
    with socket.socket() as endpoint:
        forwarder = open_forwarder(endpoint)
        for number in range(3):
            forwarder.send(b'{"n": %d}' % number)
        forwarder.flush(0.05)
        assert receive(endpoint, 3) == [0, 1, 2]


def test_beyond_its_bound_it_drops_records_and_says_so_once(capfd):
    with socket.socket() as endpoint:
        forwarder = open_forwarder(endpoint)
        for number in range(10):
            forwarder.send(b'{"n": %d, "event": "%b"}' % (number, b"x" * (MAX_WAITING_BYTES // 3)))
        assert receive(endpoint, 2) == [0, 1]
    assert capfd.readouterr().err.count("some lines are not forwarded") == 1
