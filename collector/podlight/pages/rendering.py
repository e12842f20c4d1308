"""Loads the templates, with the filters through which they word and draw their values."""

import re
from datetime import UTC, datetime
from typing import Any

import jinja2
from markupsafe import Markup, escape

from podlight.explain import advice, attempt, run_sentences
from podlight.model import units
from podlight.pages import charts

_MAX_LEAD = 200
_LONG_NAME = re.compile(r"(\S{65,})")
_TIME_FORMS = {"second": "%Y-%m-%d %H:%M:%S", "minute": "%Y-%m-%d %H:%M", "clock": "%H:%M"}


def load_templates(**shared: Any) -> jinja2.Environment:
    """Every value is escaped, and only the `mark_` filters add markup."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        shared,
        charts=charts,
        name_task=attempt.name_task,
        name_step=run_sentences.name_step,
        round_seconds=run_sentences.round_seconds,
        name_path_phase=run_sentences.name_path_phase,
        describe_saving=advice.describe_saving,
    )
    templates.filters.update(
        answer=mark_answer,
        code=mark_code,
        name=mark_names,
        time=mark_time,
        seconds=lambda value: "-" if value is None else units.format_seconds(value),
        bytes=lambda value: "-" if value is None else units.format_bytes(value),
        money=lambda value, *more: "-" if value is None else units.format_money(value, *more),
        count=units.format_count,
        number=lambda value: f"{value:,}",
    )
    return templates


def mark_names(text: object) -> Markup:
    """Cut the middle out of each very long id. It is whole in its tooltip."""
    if isinstance(text, Markup):
        return text
    cut = Markup('<span title="{}">{}…{}</span>')
    parts = enumerate(_LONG_NAME.split(str(text)))
    return Markup().join(
        cut.format(one, one[:26], one[-34:]) if at % 2 else one for at, one in parts
    )


def mark_code(sentence: str) -> Markup:
    """Set the names that a sentence has between backticks as code."""
    parts = sentence.split("`")
    if len(parts) % 2 == 0:
        return escape(sentence)
    code = Markup("<code>{}</code>")
    return Markup().join(
        code.format(mark_names(one)) if at % 2 else one for at, one in enumerate(parts)
    )


def mark_answer(text: str) -> Markup:
    """Set the first sentence apart as the answer, unless a long message has made it too long."""
    first, stop, rest = text.partition(". ")
    if " " not in first and rest:  # A bare "Running." or "Succeeded." is not yet the answer.
        second, stop, rest = rest.partition(". ")
        first = f"{first}. {second}"
    if len(first) > _MAX_LEAD:
        return mark_code(text)
    return Markup("<strong>{}</strong> {}").format(mark_code(first + stop.strip()), mark_code(rest))


def mark_time(at: float | None, form: str = "second") -> Markup:
    """Show a time in UTC. The page's script moves it to the time zone chosen in Airflow."""
    if at is None:
        return Markup("-")
    moment = datetime.fromtimestamp(at, UTC)
    text = f"{moment:{_TIME_FORMS[form]}}"
    tag = Markup('<time datetime="{}" data-form="{}">{} UTC</time>')
    return tag.format(moment.isoformat(timespec="seconds"), form, text)
