"""Declares what a checkpoint holds of each log. This is version 1 of a format on disk.

Its names and the order in its arrays are fixed, and a new field needs a default. `ContainerLog`
converts to and from these types, so that nothing else can change the format.
"""

import msgspec

from podlight.agent.lines.assembly import Assembly, Console, UnfinishedLine, UnfinishedTraceback
from podlight.agent.ship.delivery import StoredSegment
from podlight.model.attempt import AttemptId
from podlight.model.origin import StoredOrigin

StoredLogId = tuple[str, str, str, str, int]
"""The namespace, pod, pod UID, container and restart count."""
_StoredLine = tuple[int, bytes, float, bool]
"""An unfinished line's time and text, when it last grew, and whether its start is already out."""
_StoredAttempt = tuple[str, str, str, int, int, str]


class StoredAssembly(msgspec.Struct, omit_defaults=True):
    """This holds the lines that were read up to the position, but were not yet whole."""

    last_time: int = 0
    partials: dict[int, _StoredLine] = {}
    """By stream: 0 for stdout, 2 for stderr."""
    pieces: dict[bytes, _StoredLine] = {}
    tracebacks: list[tuple[_StoredAttempt | None, list[tuple[int, bytes]], float]] = []


class StoredLog(msgspec.Struct, omit_defaults=True):
    """This says how far one log was read, and what was known of it."""

    id: StoredLogId
    position: tuple[int, int, tuple[int, ...]] = (0, 0, ())
    """The file's fingerprint, the offset in it, and the fingerprints of earlier files."""
    assembly: StoredAssembly = msgspec.field(default_factory=StoredAssembly)
    header: bytes = b""
    policy: tuple[StoredOrigin, Console, str, bool] | None = msgspec.field(
        default=None, name="treatment"
    )
    """The origin, the kind of console, why lines are withheld, and whether it needs the plugin."""
    has_plugin: bool = msgspec.field(default=False, name="announced")
    may_lack_start: bool = msgspec.field(default=False, name="headless")
    ended: bool = msgspec.field(default=False, name="closed")
    gap: bool = False
    """Lines before the position were missed, and no attempt has been told yet."""


class StoredAgentState(msgspec.Struct):
    """This is the content of a checkpoint."""

    logs: list[StoredLog] = []
    segments: list[StoredSegment] = msgspec.field(default=[], name="tallies")
    finished: list[tuple[StoredLogId, float]] = []
    """When each deleted log was read to its end, for a successor that holds it too."""
    selection: bytes = b""
    """A hash of the settings that say which pods are collected."""
    collecting_since: float = 0
    """When an agent first ran here with that selection. Earlier lines may be too old to store."""


def store_assembly(assembly: Assembly) -> StoredAssembly:
    if not (assembly.partials or assembly.pieces or assembly.tracebacks):
        return StoredAssembly(assembly.last_time)
    return StoredAssembly(
        assembly.last_time,
        {stream: _store_line(line) for stream, line in assembly.partials.items()},
        {name: _store_line(line) for name, line in assembly.pieces.items()},
        [
            (_store_attempt(one) if one else None, lines, grew_at)
            for one, lines, grew_at in assembly.tracebacks
        ],
    )


def restore_assembly(stored: StoredAssembly) -> Assembly:
    return Assembly(
        stored.last_time,
        {stream: _restore_line(*line) for stream, line in stored.partials.items()},
        {name: _restore_line(*line) for name, line in stored.pieces.items()},
        [
            UnfinishedTraceback(AttemptId(*attempt) if attempt else None, lines, grew_at)
            for attempt, lines, grew_at in stored.tracebacks
        ],
    )


def _store_attempt(one: AttemptId) -> _StoredAttempt:
    return one.dag_id, one.task_id, one.run_id, one.map_index, one.try_number, one.loop


def _store_line(line: UnfinishedLine) -> _StoredLine:
    return line.time, bytes(line.text), line.grew_at, line.continued


def _restore_line(time: int, text: bytes, grew_at: float, continued: bool) -> UnfinishedLine:
    return UnfinishedLine(time, bytearray(text), grew_at, continued)
