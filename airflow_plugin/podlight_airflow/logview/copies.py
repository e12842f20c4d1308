"""Copies of the logs being viewed. Airflow's page asks for a whole log every three seconds.

No copy is ever final: each request fetches what is new, and a copy a minute old is read afresh, for
the sake of lines that reached the store long after newer ones.
"""

import threading
import time
from collections import OrderedDict

from podlight.model.errors import PodlightError
from podlight.stores.reading import Match, StoreReader
from podlight.stores.tail import Tail
from podlight_airflow.logview.pages import Pages

MAX_COPIES = 64
MAX_COPY_BYTES = 128 << 20
MAX_TOTAL_BYTES = 512 << 20
LIFETIME_SECONDS = 60.0
PATIENCE_SECONDS = 8.0
"""How long a request waits for a store that sends nothing."""
LONGEST_WAIT_SECONDS = 60.0
_OVERLAP_LINES = 100


class Copy:
    """Fetches in a thread of its own, so that no store, proxy or resolver can hang a request."""

    def __init__(self, reader: StoreReader, match: Match, start: int) -> None:
        self._reader = reader
        self._match = match
        self._start = start
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()
        self._tail: Tail | None = None
        self._newest = 0
        self._expires = self._heard = self._began = 0.0
        self._problem = ""
        self.pages = Pages()

    def refresh(self, end: int) -> None:
        """Begin to fetch the lines before *end*, unless a fetch is under way."""
        with self._lock:
            if self._idle.is_set():
                self._began = self._heard = time.monotonic()
                threading.Thread(target=self._fetch, args=(end,), daemon=True).start()
                self._idle.clear()

    def wait(self) -> str:
        """Wait while the fetch makes progress. Returns why the copy may be behind, if it may."""
        while True:
            deadline = min(self._heard + PATIENCE_SECONDS, self._began + LONGEST_WAIT_SECONDS)
            left = deadline - time.monotonic()
            if self._idle.wait(max(left, 0)):
                return self._problem
            if left <= 0:
                return f"{self._reader.name} is slow to answer; reload to see more"

    def _fetch(self, end: int) -> None:
        problem = ""
        try:
            self._check_size(self.pages)
            is_fresh = time.monotonic() < self._expires
            if not (self._tail and is_fresh and self._extend(self._tail, self.pages, end)):
                self._start_over(end)
        except PodlightError as error:
            problem = str(error)
        except Exception as error:
            self._tail = None
            cause = getattr(error, "strerror", None) or type(error).__name__
            problem = f"could not copy the log from {self._reader.name}: {cause}"
        with self._lock:
            self._problem = problem
            self._idle.set()

    def _start_over(self, end: int) -> None:
        """The old lines stay on view until the new are complete. A first copy shows as it grows."""
        tail, pages = Tail(self._reader, self._match, self._start, _OVERLAP_LINES), Pages()
        self._tail, self._newest = None, 0
        if not self.pages.size:
            self._tail, self.pages = tail, pages
        try:
            self._extend(tail, pages, end)
        finally:
            now = time.monotonic()
            # A log that is slow to read is read afresh less often.
            self._expires = now + LIFETIME_SECONDS * max(1, (now - self._began) / 3)
        self._tail, self.pages = tail, pages

    def _extend(self, tail: Tail, pages: Pages, end: int) -> bool:
        """Append the new lines. False if one belongs before those that are there."""
        try:
            for line in tail.poll(end):
                if line.time < self._newest:
                    return False
                self._newest, self._heard = line.time, time.monotonic()
                pages.append(line)
                self._check_size(pages)
        finally:
            pages.flush()
        return True

    def _check_size(self, pages: Pages) -> None:
        if pages.size > MAX_COPY_BYTES:
            raise PodlightError("this log is too long to show whole; `podlight logs` prints it all")


class Copies:
    """The most recently viewed, within a number and a size."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._copies: OrderedDict[object, Copy] = OrderedDict()

    def get(self, reader: StoreReader, match: Match, start: int) -> Copy:
        key = (reader, start, *match.items())
        with self._lock:
            copy = self._copies.pop(key, None) or Copy(reader, match, start)
            while (
                len(self._copies) >= MAX_COPIES
                or sum(one.pages.size for one in self._copies.values()) > MAX_TOTAL_BYTES
            ):
                self._copies.popitem(last=False)
            self._copies[key] = copy
        return copy
