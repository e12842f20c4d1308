"""One container's log, and what the agent remembers of it across restarts."""

import re

import msgspec

from podlight.agent.files.discovery import LogId
from podlight.agent.files.tailer import Position, Tailer
from podlight.agent.lines import cri
from podlight.agent.lines.assembly import Assembly
from podlight.agent.logs.policy import Announcement, ShippingPolicy
from podlight.agent.spool.batch import WINDOW
from podlight.model.console import MARKER, Head, parse_head

CHUNK_BYTES = 2 << 20
_PREVIEW_BYTES = 128 << 10
_RECORD = re.compile(rb" F (%b[^\t\n]*)\t([^\n]*)" % re.escape(MARKER))


class LogState(msgspec.Struct, omit_defaults=True):
    id: LogId
    position: Position = msgspec.field(default_factory=Position)
    assembly: Assembly = msgspec.field(default_factory=Assembly)
    header: bytes = b""
    """The CRI header of an overlong record that has been read in part."""
    treatment: ShippingPolicy | None = None
    announced: bool = False
    """The plugin has printed a record in it."""
    headless: bool = False
    """Its first lines may have been rotated away before any agent saw it."""
    closed: bool = False
    """Its container has ended, and it has been read to the end."""


class ContainerLog:
    def __init__(self, log_id: LogId, tailer: Tailer, now: float) -> None:
        self.id = log_id
        self.tailer = tailer
        self.state = LogState(log_id)
        self.found_at = now
        self.changed_at = now
        """When it last grew, or its files or its container changed."""
        self.described = False
        """The API has described its pod."""
        self.exited = False
        self.admitted = False
        """Its treatment is settled, and reading has begun."""
        self.watched = False
        """Its next write will be reported."""
        self.copied_bytes = 0
        self.explained = False

    @property
    def withheld(self) -> str:
        """Why its lines are kept from the stores at present, if they are."""
        if not (treatment := self.state.treatment):
            return ""
        return treatment.withheld or "unmasked" * (treatment.needs_plugin > self.state.announced)

    def condition(self) -> str:
        if self.tailer.unreadable:
            return "unreadable"
        if not self.admitted:
            return "waiting"
        return "withheld" if self.withheld else "followed"

    def restore(self, state: LogState) -> None:
        if self.described:
            state.treatment = self.state.treatment
        self.state = state
        self.tailer.resume(state.position)

    def save(self) -> LogState:
        self.state.position = self.tailer.position
        return self.state

    def read(self, final: bool) -> bytes | memoryview:
        """The next whole CRI records."""
        chunk = self.tailer.read(CHUNK_BYTES, final)
        if not chunk or (chunk[-1] == 10 and not self.state.header):
            return chunk
        data, self.state.header = self.state.header + chunk, b""
        if chunk[-1] != 10:
            data, self.state.header = cri.cut_record(data)
        return data

    def unread_window(self) -> int | None:
        """The window of its oldest unread line, as far as that is known."""
        time = self.state.assembly.last_time or cri.parse_record(self.tailer.first_bytes())[0]
        return time // WINDOW if time else None

    def find_announcement(self, now: float) -> Announcement | None:
        """Look ahead for the plugin's first record, a few megabytes at each call."""
        for _ in range(128):
            if not (data := bytes(self.tailer.preview(_PREVIEW_BYTES))):
                break
            for found in _RECORD.finditer(data):
                header = cri.HEADER.match(data, data.rfind(b"\n", 0, found.start()) + 1)
                head = parse_head(found[1])
                if header and header.end() == found.start(1) and isinstance(head, Head):
                    self.state.announced = True
                    if head.kind != "hello":
                        return Announcement.of(self.id.container, None, "")
                    return Announcement.of(
                        self.id.container, head.attempt, found[2].decode(errors="replace")
                    )
            self.changed_at = now
        return None
