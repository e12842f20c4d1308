"""Real exporter replicas on one PostgreSQL database, agents that keep sending, and the faults."""

import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import count

from prometheus_client.parser import text_string_to_metric_families
from urllib3.exceptions import HTTPError

from tests.support.exporter import Exporter
from tests.support.facts import PodFacts, encode_facts, make_attempt
from tests.support.waiting import wait_for

INSTALLS = [f"team-{number}" for number in range(6)]
LEADER = "leader"


class ReplicaSet:
    """`ready` holds the replicas that a Service would send requests to."""

    def __init__(self, folder, postgres, **settings):
        self.ready, self.started = [], []
        self.postgres, self.installs = postgres, INSTALLS
        self.url = postgres.url(postgres.create_database())
        self._folder, self._settings = folder, settings

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for replica in self.started:
            replica.kill()

    def add(self, shared=True, **options):
        exporter = {"ledger_url": self.url, "shared_ledger": shared}
        folder = self._folder / f"replica-{len(self.started)}"
        replica = Exporter(folder, exporter, **self._settings | options)
        self.started.append(replica)
        replica.start()
        self.ready = [*self.ready, replica]
        return replica

    def withdraw(self, replica):
        self.ready = [one for one in self.ready if one is not replica]

    def list_served(self):
        """For each ready replica, the installs whose series it serves, and perhaps `LEADER`."""
        served = {replica: _list_installs(replica) for replica in self.ready}
        # An install may move between two scrapes, but does not move there and back so soon.
        again = Counter(one for r in self.ready for one in served[r] & _list_installs(r))
        assert max(again.values(), default=1) == 1, f"served twice: {again}"
        return served

    def wait_until_served(self, evenly=False):
        def is_served():
            served = self.list_served().values()
            sizes = [len(one - {LEADER}) for one in served]
            whole = sorted(name for one in served for name in one) == sorted(
                {*self.installs, LEADER}
            )
            return whole and (not evenly or max(sizes) - min(sizes) <= 1)

        wait_for(is_served, "every install to be served", 120)

    def find(self, leader):
        return next(r for r, served in self.list_served().items() if (LEADER in served) == leader)

    def kill(self, replica):
        replica.kill()
        self.withdraw(replica)

    def freeze(self, replica):
        """Its connections stay open, as those of a lost node do."""
        replica.process.send_signal(signal.SIGSTOP)
        self.withdraw(replica)

    def thaw(self, replica):
        replica.process.send_signal(signal.SIGCONT)
        self.ready = [*self.ready, replica]

    def restart_postgres(self):
        """Return once it is up again, after every replica has noticed that it was down."""
        self.postgres.stop()
        wait_for(lambda: not any(self.list_served().values()), "the leases to end")
        self.postgres.start()


def _list_installs(replica):
    names = "podlight_install_info", "podlight_ledger_size_bytes"
    text = "\n".join(line for line in replica.metrics().split("\n") if line.startswith(names))
    families = text_string_to_metric_families(text)
    return {one.labels.get("install", LEADER) for family in families for one in family.samples}


class Agents:
    """They send attempts, each in two requests to any replicas, and retry as real agents do."""

    def __init__(self, replicas, nodes=3, pause=0.3):
        self.sent, self.failures = Counter(), []
        self._replicas, self._pause = replicas, pause
        self._numbers, self._stopped = count(), threading.Event()
        self._threads = [
            threading.Thread(target=self._run, args=(node,), daemon=True) for node in range(nodes)
        ]
        self._requests = {}

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind, *error):
        self._stopped.set()
        for thread in self._threads if kind is None else ():
            thread.join()

    def send_more(self):
        """Wait until every node has had time to finish the request that it had begun."""
        before = dict(self._requests)
        wait_for(lambda: all(self._requests[n] > at + 1 for n, at in before.items()), "the agents")

    def _run(self, node):
        choice, ends = random.Random(node).choice, []
        self._requests[node] = 0
        while not self._stopped.wait(self._pause):
            pods = [self._make_pod(install) for install in self._replicas.installs]
            self._post(choice, ends + [fact for pod in pods for fact in pod.facts[:5]])
            ends = [fact for pod in pods for fact in pod.facts[5:]]
            self._requests[node] += 1
        self._post(choice, ends)

    def _make_pod(self, install):
        attempt = make_attempt(map_index=next(self._numbers))
        self.sent[install, attempt.map_index] = 1
        return PodFacts(attempt, install=install, start=int(time.time()) - 23).whole()

    def _post(self, choice, facts):
        while True:
            status = "unreachable"
            with suppress(HTTPError, IndexError):
                replica = choice(self._replicas.ready)
                status = replica.request("POST", "/v1/facts", body=encode_facts(facts), timeout=20)
                if (status := status.status) == 204:
                    return
            self.failures.append(status)
            time.sleep(0.2)
