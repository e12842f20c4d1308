"""Gathers the facts of the agents and the pod watch into batches for ingest.

An attempt costs about the same to load, summarize and save for one new fact as for ten. So the
busier the exporter is, the longer it gathers, while the agents' own batches grow too.
"""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from podlight.exporter.ingest import TRANSACTION_FACTS
from podlight.model.facts import Fact

_LONGEST_PAUSE = 2.0
GATHERED_FACTS = 30_000


class _Submission(NamedTuple):
    """One sender's facts."""

    facts: Sequence[Fact]
    arrived_at: float
    done: Future[None]


class FactBatcher:
    """Calls *commit* from a thread of its own. Its callers bound how much waits."""

    def __init__(self, commit: Callable[[Sequence[Fact]], None], least_pause: float = 0.02) -> None:
        self._commit = commit
        self._least_pause = least_pause
        self._waiting: queue.SimpleQueue[_Submission | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="ingest", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._waiting.put(None)
        self._thread.join(5)

    def submit(self, facts: Sequence[Fact]) -> Future[None]:
        """The future is done once *facts* are committed. If it fails, submit them again later."""
        done: Future[None] = Future()
        self._waiting.put(_Submission(facts, time.monotonic(), done))
        return done

    def _run(self) -> None:
        pause = self._least_pause
        while batch := self._gather(pause):
            spent = time.thread_time()
            while batch:
                self._commit_some(batch)
            pause = min(max(self._least_pause, 2 * (time.thread_time() - spent)), _LONGEST_PAUSE)

    def _gather(self, seconds: float) -> list[_Submission]:
        """Return what arrives within *seconds* of the first submission. Nothing means stop."""
        batch: list[_Submission] = []
        size = 0
        with suppress(queue.Empty):
            while size < GATHERED_FACTS:
                wait = max(batch[0].arrived_at + seconds - time.monotonic(), 0) if batch else None
                if not (submission := self._waiting.get(timeout=wait)):
                    self._waiting.put(None)
                    break
                batch.append(submission)
                size += len(submission.facts)
        return batch

    def _commit_some(self, batch: list[_Submission]) -> None:
        """Take a transaction's worth from the start of *batch*, and answer its senders."""
        facts: list[Fact] = []
        senders = []
        while batch and len(facts) < TRANSACTION_FACTS:
            submission = batch.pop(0)
            facts += submission.facts
            senders.append(submission.done)
        try:
            self._commit(facts)
        except Exception as error:
            # The others would each wait for the same failure.
            for done in (*senders, *(submission.done for submission in batch)):
                done.set_exception(error)
            batch.clear()
        else:
            for done in senders:
                done.set_result(None)
