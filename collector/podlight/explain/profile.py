"""Where in its code an attempt's time and memory went, and the words for that."""

import msgspec

from podlight.explain.curves import AttemptCurves
from podlight.explain.sections import AttemptSection
from podlight.explain.stack import EXTERNAL_NOTES, name_function
from podlight.model.evaluation import ClosingLine
from podlight.model.facts.stacks import FunctionTime, Profiled, StackSampled
from podlight.model.summary import Summary
from podlight.model.units import format_bytes, format_seconds

_MOST_FUNCTIONS = 5
_NOTABLE_GROWTH = 32 << 20
_NOTABLE_GAIN = 1 / 3
"""A function is named if it accounts for this share of the time that the attempt gained."""


class TimeGain(msgspec.Struct, frozen=True, kw_only=True):
    """The function that accounts for the most of a slow attempt's extra time."""

    function: FunctionTime
    usual_seconds: float
    exact: bool
    """If not, it was too brief to be listed in the usual run, and `usual_seconds` is a bound."""
    reference_run_id: str


class AttemptProfile(msgspec.Struct, frozen=True, kw_only=True):
    """What is known from inside an attempt. All but `curves` is for those who may read its log."""

    stack: StackSampled | None = None
    """The last known, if it runs or was interrupted."""
    profile: Profiled | None = None
    """Of the last of its processes that ran long enough to have one."""
    gain: TimeGain | None = None
    sections: list[AttemptSection] = []
    """The words for those, in sections named `stack` and `profile`."""
    curves: AttemptCurves | None = None


class StalledAttempt(msgspec.Struct, frozen=True):
    """A running attempt that has been silent and idle far longer than its task usually runs."""

    summary: Summary
    idle_seconds: float
    usual_seconds: float


class StalledAttempts(msgspec.Struct, frozen=True):
    """The attempts that are stalled, the longest idle first."""

    attempts: list[StalledAttempt]


def describe_stall(stalled: StalledAttempt) -> str:
    """Return a sentence that names no code."""
    idle, usual = map(format_seconds, (stalled.idle_seconds // 60 * 60, stalled.usual_seconds))
    return f"Silent and idle for {idle}, and it usually runs for {usual}."


def find_gain(
    profile: Profiled, usual: Profiled | None, usual_seconds: float, run_id: str
) -> TimeGain | None:
    """Compare with the usual run. One that took *usual_seconds* may be too short for a profile."""
    before = {(one.function, one.file): one.seconds for one in (usual.functions if usual else ())}
    if usual:
        usual_seconds = usual.seconds
    unlisted = min([max(usual_seconds - sum(before.values()), 0), *before.values()])
    gains = [
        TimeGain(
            function=one,
            usual_seconds=before.get((one.function, one.file), unlisted),
            exact=(one.function, one.file) in before,
            reference_run_id=run_id,
        )
        for one in profile.functions
    ]
    most = max(gains, key=_measure_gain, default=None)
    extra = profile.seconds - usual_seconds
    return most if most and _measure_gain(most) >= extra * _NOTABLE_GAIN > 0 else None


def _measure_gain(gain: TimeGain) -> float:
    return gain.function.seconds - gain.usual_seconds


def describe_gain(gain: TimeGain) -> str:
    one, usual = gain.function, _round_seconds(gain.usual_seconds)
    if not gain.exact:
        usual = f"at most {usual}" if gain.usual_seconds >= 0.1 else "none"
    return (
        f"The extra time went to {_name(one)}: {_round_seconds(one.seconds)}, "
        f"{_describe_kind(one)}, against {usual} in run {gain.reference_run_id}."
    )


def describe_profile(profile: Profiled) -> str:
    """Return a sentence on the function that took the most time."""
    if profile.external:
        place = "a child process" if profile.external == "process" else "the operator's pod"
        return f"Most of the time went to {place}, which cannot be profiled."
    if not (profile.functions and profile.seconds):
        return ""
    top = profile.functions[0]
    share = f"{_format_share(top, profile)} of {_round_seconds(profile.seconds)}"
    return f"Most time: {_name(top)}, {share}, {_describe_kind(top)}."


def compose_profile_line(profile: Profiled, gain: TimeGain | None) -> list[ClosingLine]:
    """A fuller profile corrects the line only if it names another function."""
    if gain and not profile.external:
        return [ClosingLine("profile", "info", describe_gain(gain), gain.function.function)]
    text = describe_profile(profile)
    key = profile.external or (text and profile.functions[0].function)
    return [ClosingLine("profile", "info", text, key)] if text else []


def compose_profile_section(
    profile: Profiled, gain: TimeGain | None, is_open: bool
) -> AttemptSection:
    listed = list(profile.functions[:_MOST_FUNCTIONS])
    grower = max(profile.functions, key=lambda one: one.grown_bytes, default=None)
    sentences = [describe_gain(gain)] if gain and not profile.external else []
    if profile.external:
        sentences.append(EXTERNAL_NOTES[profile.external])
    if grower and grower.grown_bytes >= _NOTABLE_GROWTH:
        grown = format_bytes(grower.grown_bytes)
        sentences.append(f"Memory grew most in {_name(grower)}, by {grown}.")
    rows = [
        (
            f"{_format_share(one, profile)}, {_round_seconds(one.seconds)}",
            f"{_name(one)}, {_describe_kind(one)}",
        )
        for one in listed
        if one.seconds >= profile.seconds / 200
    ]
    whole, cpu = _round_seconds(profile.seconds), _round_seconds(profile.cpu_seconds)
    return AttemptSection(
        name="profile",
        title=f"Profile of {whole}{' so far' if is_open else ''}, {cpu} of it on CPU",
        sentences=sentences,
        rows=rows,
        from_log=True,
    )


def _name(one: FunctionTime) -> str:
    if one.function.startswith("airflow.CommsDecoder."):
        return "calls to Airflow's API"
    return name_function(one.function, one.file, one.line)


def _format_share(one: FunctionTime, profile: Profiled) -> str:
    return f"{min(one.seconds / (profile.seconds or 1), 1):.0%}"


def _describe_kind(one: FunctionTime) -> str:
    share = one.cpu_seconds / (one.seconds or 1)
    kind = "on CPU" if share >= 0.9 else "waiting" if share <= 0.1 else f"{share:.0%} on CPU"
    return f"{kind} in `{one.calling}`" if one.calling else kind


def _round_seconds(seconds: float) -> str:
    return format_seconds(round(seconds, 1 if seconds < 10 else 0))
