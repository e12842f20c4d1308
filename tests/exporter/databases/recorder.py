"""Stands where the ledger does, and keeps what the database readers give it."""

from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

from podlight.ledger.ownership import ALL_INSTALLS
from podlight.model.facts.run import RunRow
from podlight.model.facts.scheduler import Scheduled


class Recorder:
    snapshot = SimpleNamespace(owned=ALL_INSTALLS)

    def __init__(self):
        self.running, self.facts, self.counters, self.state = [], [], Counter(), {}
        self.run_rows = []

    def pin(self):
        return nullcontext(ALL_INSTALLS)

    def list_open(self, install):
        return self.running

    def read_bookmark(self, key):
        return self.state.get(key)

    def commit(self, facts, increments, state):
        self.facts += (fact for fact in facts if not isinstance(fact.body, RunRow))
        self.run_rows += (fact.body for fact in facts if isinstance(fact.body, RunRow))
        self.state.update(state)
        for metric, labels, amount in increments:
            self.counters[metric, labels] += amount

    def attempts(self):
        """The latest row of each."""
        return {fact.attempt: fact.body for fact in self.facts if isinstance(fact.body, Scheduled)}


def pick(samples, metric, skip=1):
    """One metric's values by their labels, less the first *skip* of those."""
    return {labels[skip:]: value for which, labels, value in samples if which is metric}
