"""An attempt's fields as `--json` and the API give them."""

from typing import Any

import msgspec

from podlight.model.cause import STOP_KINDS
from podlight.model.query import AttemptList
from podlight.model.summary import Summary

# The first release's client refuses a value that it does not know. So `/v1` keeps to its values,
# and gives a more exact one in a field beside it.
_V1_CAUSES = {**dict.fromkeys(STOP_KINDS, "stopped"), "worker_died": "killed"}
_V1_PHASES = {"rescheduled": "deferred"}


def name_fields(summary: Summary) -> dict[str, Any]:
    """The fields of `--json`: every id has its name, and the main figures are at the top."""
    fields = msgspec.to_builtins(summary)
    del fields["attempt"], fields["measured"]
    for interval, named in zip(summary.intervals, fields["stays"], strict=True):
        named["pod"] = msgspec.structs.asdict(interval.pod)
    for phase, named in zip(summary.timeline, fields["timeline"], strict=True):
        named["seconds"] = None if phase.end is None else round(phase.end - phase.start, 6)
    return {
        "install": summary.install,
        **msgspec.structs.asdict(summary.attempt),
        "state": summary.state,
        "duration_seconds": summary.duration,
        "cpu_seconds": summary.used.cpu_seconds,
        "peak_memory_bytes": summary.used.peak_memory_bytes,
        **fields,
    }


def encode_attempts(found: AttemptList) -> bytes:
    """The API's JSON: the fields of `--json`, and the arrays of ids that clients already read."""
    attempts = []
    for summary in found.attempts:
        fields = name_fields(summary)
        fields.update(attempt=summary.attempt, measured=summary.measured)
        for interval, named in zip(summary.intervals, fields["stays"], strict=True):
            named.update({f"pod_{name}": value for name, value in named["pod"].items()})
            named["pod"] = interval.pod
        if cause := fields["cause"]:
            cause.update(
                exact_kind=cause["kind"], kind=_V1_CAUSES.get(cause["kind"], cause["kind"])
            )
        for phase in fields["timeline"]:
            phase.update(
                exact_name=phase["name"], name=_V1_PHASES.get(phase["name"], phase["name"])
            )
        attempts.append(msgspec.json.encode(fields))
    return b'{"attempts":[%b]}' % b",".join(attempts)


def decode_attempts(data: bytes) -> AttemptList:
    """The reverse of `encode_attempts`. It raises `msgspec.DecodeError` for other JSON."""
    reply = msgspec.json.decode(data, type=dict[str, list[dict[str, Any]]])
    for fields in reply.get("attempts", ()):
        for part in filter(None, (fields.get("cause"), *fields.get("timeline", ()))):
            part.update(
                {key: part[f"exact_{key}"] for key in ("kind", "name") if f"exact_{key}" in part}
            )
    return msgspec.convert(reply, AttemptList)
