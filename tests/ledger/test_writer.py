"""One exporter writes at a time, whatever becomes of PostgreSQL's connections."""

import signal
import time

import pytest

from podlight.ledger.database import LedgerError, LedgerInUse
from podlight.ledger.writer import Transaction
from tests.support.exporter import InProcessExporter, run_exporter
from tests.support.facts import PodFacts, make_attempt
from tests.support.waiting import wait_for


@pytest.fixture
def database(postgres):
    return postgres.create_database()


def drop_connections(postgres, database):
    postgres.execute(
        f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '{database}'"
    )


def finish(*numbers, **options):
    return [PodFacts(make_attempt(map_index=number), **options).whole() for number in numbers]


@pytest.mark.servers
def test_an_exporter_takes_its_lock_again_after_its_connections_drop(tmp_path, postgres, database):
    with InProcessExporter(tmp_path, postgres.url(database)) as first:
        drop_connections(postgres, database)
        first.merge(*finish(0))
        assert len(first.attempts()) == 1
        with pytest.raises(LedgerInUse), InProcessExporter(tmp_path, postgres.url(database)):
            pass


@pytest.mark.servers
def test_an_exporter_that_was_replaced_meanwhile_writes_nothing(tmp_path, postgres, database):
    with InProcessExporter(tmp_path, postgres.url(database)) as first:
        first.merge(*finish(*range(10)))
        drop_connections(postgres, database)
        with InProcessExporter(tmp_path, postgres.url(database)) as second:
            with pytest.raises(LedgerInUse):
                first.merge(*finish(*range(10, 20)))
            second.merge(*finish(*range(10, 20)))
        # The lock is free again, but what the first has in memory is out of date.
        with pytest.raises(LedgerInUse):
            first.merge(*finish(20))
    with InProcessExporter(tmp_path, postgres.url(database)) as third:
        third.wait(100)
        assert len(third.attempts(limit=100)) == third.metric("attempts_total") == 20


@pytest.mark.servers
def test_a_transaction_that_loses_its_connection_commits_nothing(tmp_path, postgres, database):
    def write_across_a_drop():
        with exporter.ledger.write() as transaction:
            transaction.set_bookmark("before", b"")
            drop_connections(postgres, database)
            transaction.set_bookmark("after", b"")

    with InProcessExporter(tmp_path, postgres.url(database)) as exporter:
        with pytest.raises(LedgerError):
            write_across_a_drop()
        exporter.merge(*finish(0))
        assert [exporter.ingest.read_bookmark(name) for name in ("before", "after")] == [None] * 2


@pytest.mark.servers
def test_an_exporter_ends_its_own_session_that_the_server_still_holds(tmp_path, postgres, database):
    with InProcessExporter(tmp_path, postgres.url(database)) as exporter:
        # As after a network fault: the client has given up a connection that the server keeps.
        ledger = exporter.ledger
        with ledger._connection as abandoned:
            abandoned.detach()
            with ledger.read() as ledger._connection:
                pass
            exporter.merge(*finish(0))
        assert len(exporter.attempts()) == 1


def test_the_token_alone_fences_a_writer(in_process):
    with in_process.ledger.read() as connection:
        connection.exec_driver_sql("DELETE FROM exporters")
        connection.commit()
    with pytest.raises(LedgerInUse):
        in_process.merge(*finish(0))
    assert in_process.attempts() == []


def test_a_commit_whose_reply_was_lost_is_counted_once(in_process, monkeypatch):
    def commit_and_fail(transaction):
        transaction.connection.commit()
        raise LedgerError("no reply")

    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "commit", commit_and_fail)
        with pytest.raises(LedgerError):
            in_process.merge(*finish(0))
    in_process.merge(*finish(0, 1))
    in_process.wait(100)
    assert (
        in_process.metric("attempts_total") == in_process.closing_lines().count("Succeeded.") == 2
    )


@pytest.mark.servers
def test_a_real_exporter_that_was_replaced_stops_with_a_message(tmp_path, postgres, database):
    settings = {"exporter": {"ledger_url": postgres.url(database)}}
    with run_exporter(tmp_path / "first", **settings) as first:
        pods = finish(*range(20), start=time.time() - 30)
        assert first.send([fact for one in pods[:10] for fact in one.facts]) == 204
        first.process.send_signal(signal.SIGSTOP)
        drop_connections(postgres, database)
        with run_exporter(tmp_path / "second", **settings) as second:
            first.process.send_signal(signal.SIGCONT)
            assert first.process.wait(60) == 1
            assert "podlight: another exporter is using the ledger" in first.output()
            assert second.send([fact for one in pods for fact in one.facts]) == 204
            wait_for(lambda: second.metric("attempts_total") == 20, "the count")
