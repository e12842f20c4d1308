"""Holds one container's log, and the state that it is in.

    WAITING --admit--> SHIPPING <--ship, withhold--> WITHHOLDING --end--> ENDED
    WAITING_ENDED --admit--> ENDED

Either reading state can `end`, and a line that comes after the end takes the log back to one.
"""

import re
from enum import Enum, auto

from podlight.agent.files.discovery import LogId
from podlight.agent.files.tailer import FilePosition, Tailer
from podlight.agent.lines import cri
from podlight.agent.lines.assembly import Assembled, Assembly
from podlight.agent.lines.table import Lines
from podlight.agent.logs.policy import Announcement, ShippingPolicy
from podlight.agent.logs.stored import StoredLog, restore_assembly, store_assembly
from podlight.agent.spool.batch import WINDOW
from podlight.model.console import MARKER, Head, parse_head
from podlight.model.origin import restore_origin, store_origin

CHUNK_BYTES = 2 << 20
"""The size of a log's first read. Later ones may be up to half as large again."""
_PREVIEW_BYTES = 128 << 10
_RECORD = re.compile(rb"(?m)^\S+ std(?:out|err) F (%b[^\t\n]*)\t([^\n]*)" % re.escape(MARKER))


class LogPhase(Enum):
    """This is where a log is in its life."""

    WAITING = auto()
    """Too little is known of it to read it."""
    WAITING_ENDED = auto()
    """The same, but an earlier agent has read it to its end."""
    SHIPPING = auto()
    WITHHOLDING = auto()
    """It is read and counted, but its lines are not stored."""
    ENDED = auto()
    """Its container has ended, and it has been read to the end."""


_WAITING = (LogPhase.WAITING, LogPhase.WAITING_ENDED)
_ENDED = (LogPhase.ENDED, LogPhase.WAITING_ENDED)


class ContainerLog:
    """Others read its attributes, and change them only through its methods.

    `phase` is its state. The other attributes are what has been observed of it.
    """

    def __init__(self, log_id: LogId, tailer: Tailer, now: float) -> None:
        self.id = log_id
        self.tailer = tailer
        self.phase = LogPhase.WAITING
        self.policy: ShippingPolicy | None = None
        self.found_at = now
        self.changed_at = now
        """When it last grew, or its files or its container changed."""
        self.described = False
        """The API has described its pod."""
        self.exited = False
        self.has_plugin = False
        """The plugin has printed a record in it."""
        self.may_lack_start = False
        """Its first lines may have been rotated away before any agent saw it."""
        self._assembly = Assembly()
        self._header = b""
        """The CRI header of an overlong record that has been read in part."""
        self._gaps_taken = 0
        self._read_bytes = CHUNK_BYTES

    # Transitions

    def admit(self) -> None:
        """Begin to read it, now that its policy is settled."""
        self._move(_WAITING, LogPhase.ENDED if self.phase in _ENDED else LogPhase.SHIPPING)

    def ship(self) -> None:
        self._move((LogPhase.SHIPPING, LogPhase.WITHHOLDING, LogPhase.ENDED), LogPhase.SHIPPING)

    def withhold(self) -> None:
        self._move((LogPhase.SHIPPING, LogPhase.WITHHOLDING, LogPhase.ENDED), LogPhase.WITHHOLDING)

    def end(self) -> None:
        self._move((LogPhase.SHIPPING, LogPhase.WITHHOLDING), LogPhase.ENDED)

    def _move(self, allowed: tuple[LogPhase, ...], phase: LogPhase) -> None:
        if self.phase not in allowed:
            raise RuntimeError(f"a log cannot go from {self.phase.name} to {phase.name}")
        self.phase = phase

    # Observations

    def identify(self, policy: ShippingPolicy, by_api: bool) -> None:
        self.policy = policy
        self.described |= by_api

    def note_change(self, now: float) -> None:
        self.changed_at = now

    def note_exit(self) -> None:
        self.exited = True

    def note_found_at_startup(self) -> None:
        self.may_lack_start = self.tailer.began_rotated()

    # Questions

    def is_waiting(self) -> bool:
        return self.phase in _WAITING

    def withheld_reason(self) -> str:
        """Return why its lines are kept from the stores at present, or nothing if they are not."""
        if not (policy := self.policy):
            return ""
        return policy.withheld or "unmasked" * (policy.needs_plugin and not self.has_plugin)

    def metric_state(self) -> str:
        if self.tailer.unreadable:
            return "unreadable"
        if self.is_waiting():
            return "waiting"
        return "withheld" if self.withheld_reason() else "followed"

    def held_bytes(self) -> int:
        return self._assembly.held_bytes()

    def unread_window(self) -> int | None:
        """Return the window of its oldest unread line, as far as that is known."""
        time = self._assembly.last_time or cri.parse_record(self.tailer.first_bytes())[0]
        return time // WINDOW if time else None

    # Reading

    def read(self, final: bool) -> bytes | memoryview:
        """Return the next whole CRI records."""
        chunk = self.tailer.read(self._read_bytes, final)
        if not chunk or (chunk[-1] == 10 and not self._header):
            return chunk
        data, self._header = self._header + chunk, b""
        if chunk[-1] != 10:
            data, self._header = cri.cut_record(data)
        return data

    def size_next_read(self, batches: float) -> None:
        """Take how many *batches* a full read has filled, so that the next leaves none half empty.

        Each batch is a file and a request, however little it holds.
        """
        most = CHUNK_BYTES * 3 // 2
        batch_bytes = self._read_bytes / max(batches, 0.1)
        whole = max(round(most / batch_bytes), 1) * batch_bytes
        self._read_bytes = min(int(whole * 0.95), most)

    def assemble(self, policy: ShippingPolicy, lines: Lines, wall: float) -> Assembled:
        own = policy.origin.attempt
        assembled = self._assembly.feed(
            lines, policy.console, own, wall, self.has_plugin, policy.java
        )
        return self._note_records(policy, assembled)

    def flush(self, policy: ShippingPolicy, wall: float, everything: bool) -> Assembled:
        assembled = self._assembly.flush(
            policy.console, policy.origin.attempt, wall, everything, policy.java
        )
        return self._note_records(policy, assembled)

    def discard_unfinished(self) -> None:
        """Start afresh after an unexpected error, which what was carried over may have caused."""
        self._assembly, self._header = Assembly(self._assembly.last_time), b""

    def take_gap(self) -> bool:
        """Say whether lines were missed since the last call."""
        taken, self._gaps_taken = self._gaps_taken, self.tailer.gaps
        return self.tailer.gaps > taken

    def find_announcement(self, now: float) -> Announcement | None:
        """Look ahead for the plugin's first record, a few megabytes at each call."""
        for _ in range(128):
            if not (data := bytes(self.tailer.preview(_PREVIEW_BYTES))):
                break
            for found in _RECORD.finditer(data, data.rfind(b"\n", 0, data.find(MARKER)) + 1):
                head = parse_head(found[1])
                if isinstance(head, Head) and cri.HEADER.match(data, found.start()):
                    self.has_plugin = True
                    if head.kind != "hello":
                        return Announcement.of(self.id.container, None, "")
                    name = found[2].decode(errors="replace")
                    return Announcement.of(self.id.container, head.attempt, name)
            self.changed_at = now
        return None

    def _note_records(self, policy: ShippingPolicy, assembled: Assembled) -> Assembled:
        self.has_plugin |= bool(assembled.controls or any(assembled.lines))
        if self.may_lack_start and policy.console == "dedicated":
            heads = (record.head for record in assembled.controls)
            self.may_lack_start = not any(one.kind == "hello" and one.attempt for one in heads)
        return assembled

    # The checkpoint

    def save(self) -> StoredLog:
        position, policy = self.tailer.position, self.policy
        return StoredLog(
            self.id,
            (position.fingerprint, position.offset, position.finished),
            store_assembly(self._assembly),
            self._header,
            (store_origin(policy.origin), policy.console, policy.withheld, policy.needs_plugin)
            if policy
            else None,
            self.has_plugin,
            self.may_lack_start,
            self.phase in _ENDED,
            self.tailer.gaps > self._gaps_taken,
        )

    def restore(self, stored: StoredLog) -> None:
        """Go on from where *stored* says. What the API has said since takes priority."""
        self._move(_WAITING, LogPhase.WAITING_ENDED if stored.ended else LogPhase.WAITING)
        if stored.policy and not self.described:
            origin, console, withheld, needs_plugin = stored.policy
            self.policy = ShippingPolicy(restore_origin(origin), console, withheld, needs_plugin)
        self.has_plugin |= stored.has_plugin
        self.may_lack_start = stored.may_lack_start
        self._assembly, self._header = restore_assembly(stored.assembly), stored.header
        self._gaps_taken -= stored.gap
        self.tailer.resume(FilePosition(*stored.position))
