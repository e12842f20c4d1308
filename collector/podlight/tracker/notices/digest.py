"""Words any number of one install's notices as one message."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from podlight.config.tracker import Event
from podlight.model.attempt import AttemptId
from podlight.model.units import format_count
from podlight.tracker.message import Message, Text
from podlight.tracker.notices.notice import Notice

_WORDS: dict[Event, str] = {
    "failed": "failed",
    "timed_out": "timed out",
    "stopped": "was stopped",
    "too_long": "exceeded its time threshold",
    "too_large": "exceeded its size threshold",
    "stalled": "has stalled",
}
_MOST_TASKS = 20
_MOST_CAUSES = 3
_MOST_INDEXES = 20


def write_digest(notices: Sequence[Notice]) -> Message:
    groups: defaultdict[tuple[str, str, str, Event], list[Notice]] = defaultdict(list)
    for notice in sorted(notices, key=lambda one: one.attempt):
        attempt = notice.attempt
        groups[attempt.dag_id, attempt.task_id, attempt.run_id, notice.event].append(notice)
    lines: list[Text] = []
    for group in list(groups.values())[:_MOST_TASKS]:
        lines += [*_describe_group(group), Text("")]
    if rest := list(groups)[_MOST_TASKS:]:
        names = list(dict.fromkeys(f"{dag}.{task}" for dag, task, _, _ in rest))
        more = ", ..." if len(names) > 5 * _MOST_TASKS else "."
        lines.append(Text(f"And {len(rest):,} more: {', '.join(names[: 5 * _MOST_TASKS])}{more}"))
    else:
        lines.pop()
    subjects = {(one.attempt.dag_id, one.attempt.task_id, bool(one.glue_job)) for one in notices}
    kinds = Counter("Glue job" if of_glue else "task" for *_, of_glue in subjects)
    tasks = " and ".join(format_count(kinds[one], one) for one in sorted(kinds, reverse=True))
    headline = f"{format_count(len(notices), 'notice')} about {tasks}"
    if len(groups) == 1:
        headline = _head_group(notices)
    failed = any(notice.event in ("failed", "timed_out") for notice in notices)
    return Message(f"{notices[0].install}: {headline}", "failure" if failed else "warning", lines)


def _head_group(group: Sequence[Notice]) -> str:
    first = group[0]
    if first.glue_job:
        return f"Glue job {first.glue_job} {_WORDS[first.event]}"
    count = f" in {len(group):,} attempts" if len(group) > 1 else ""
    return f"{first.attempt.dag_id}.{first.attempt.task_id} {_WORDS[first.event]}{count}"


def _describe_group(group: list[Notice]) -> list[Text]:
    lines = [Text(f"{_head_group(group)}, run {group[0].attempt.run_id}")]
    if group[0].glue_job:
        return [*lines, *map(Text, group[0].lines), Text("Open in the AWS console", group[0].link)]
    indexes = sorted({one.attempt.map_index for one in group} - {-1})
    if len(indexes) > 1:
        more = ", ..." if len(indexes) > _MOST_INDEXES else ""
        lines.append(Text(f"Map indexes: {', '.join(map(str, indexes[:_MOST_INDEXES]))}{more}"))
    causes = Counter(one.cause for one in group)
    for cause, count in causes.most_common(_MOST_CAUSES):
        example = next(one for one in group if one.cause == cause)
        like = f", and {count - 1:,} more like it" if count > 1 else ""
        lines.append(Text(f"{_name_attempt(example.attempt)}{like}: {example.lines[0]}"))
        lines += example.list_links()
        lines += map(Text, example.lines[1:])
    if others := sum(count for _, count in causes.most_common()[_MOST_CAUSES:]):
        lines.append(Text(f"Other causes: {format_count(others, 'attempt')}."))
    return lines


def _name_attempt(attempt: AttemptId) -> str:
    index = f"map index {attempt.map_index}, " if attempt.map_index >= 0 else ""
    loop = f"pass {attempt.loop}, " if attempt.loop else ""
    return f"{index}{loop}try {attempt.try_number}".capitalize()
