"""Writes a profile in speedscope's file format."""

import msgspec

from podlight.model.facts.stacks import Profiled

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_UNLISTED = "(other functions)"


def encode_speedscope(profile: Profiled, name: str) -> bytes:
    """Return a file with a view each for wall time, CPU time, waiting and memory growth."""
    places = {one.function: {"file": one.file, "line": one.line} for one in profile.functions}
    frames: dict[tuple[tuple[str, object], ...], int] = {}

    def number(function: str, **place: object) -> int:
        return frames.setdefault((("name", function), *place.items()), len(frames))

    stacks, wall, cpu, grown = [], [], [], []
    for one in profile.functions:
        stack = [number(caller, **places.get(caller, {})) for caller in one.callers]
        stack.append(number(one.function, file=one.file, line=one.line))
        stacks.append([*stack, number(one.calling)] if one.calling else stack)
        wall.append(one.seconds)
        cpu.append(min(one.cpu_seconds, one.seconds))
        grown.append(float(one.grown_bytes))
    stacks.append([number(_UNLISTED)])
    wall.append(max(profile.seconds - sum(wall), 0))
    cpu.append(min(max(profile.cpu_seconds - sum(cpu), 0), wall[-1]))
    waiting = [whole - part for whole, part in zip(wall, cpu, strict=True)]
    views = (
        ("Wall time", "seconds", wall),
        ("CPU time", "seconds", cpu),
        ("Waiting", "seconds", waiting),
        ("Memory growth", "bytes", [*grown, 0]),
    )
    profiles = [
        _describe_view(title, unit, stacks, weights)
        for title, unit, weights in views
        if weights is wall or sum(weights) >= 0.001
    ]
    shared = {"frames": list(map(dict, frames))}
    return msgspec.json.encode(
        {"$schema": _SCHEMA, "name": name, "exporter": "podlight"}
        | {"shared": shared, "profiles": profiles}
    )


def _describe_view(
    title: str, unit: str, stacks: list[list[int]], weights: list[float]
) -> dict[str, object]:
    kept = [
        (stack, round(one, 3)) for stack, one in zip(stacks, weights, strict=True) if one >= 0.001
    ]
    return {
        "type": "sampled",
        "name": title,
        "unit": unit,
        "startValue": 0,
        "endValue": sum(weight for _, weight in kept),
        "samples": [stack for stack, _ in kept],
        "weights": [weight for _, weight in kept],
    }
