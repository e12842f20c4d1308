"""Replaces the parts of an error's message that vary between two failures with one reason."""

import re
from collections.abc import Iterable
from http import HTTPStatus

MASK = "<*>"
_MAX_MESSAGE = 500
_MAX_PATTERN = 240

_HTTP_STATUS = "|".join(str(one.value) for one in HTTPStatus if one >= 400)
_HTTP_REPLY = "|".join(f"{one.value}:? {re.escape(one.phrase)}" for one in HTTPStatus if one >= 400)
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""

_CODE = re.compile(
    rf"""
    \b(?:status|(?:status_|exit_?|return_?|error_?)?code|errno|signal|sqlstate)
        ["']?(?:\ is|\ was)?[\ :=(]{{1,3}}["']?-?\d[\dA-Z]{{0,5}}\b
    | \berror[\ :=(]{{1,3}}\d{{3,5}}\b
    | \b(?:http|returned|responded(?:\ with)?|received|got|failed\ with|too\ many)[\ :=(]{{1,3}}
        (?:{_HTTP_STATUS})\b(?!\ (?:rows|records|items|bytes|files|columns|lines))
    | \b(?:{_HTTP_REPLY.replace(" ", "[ ]")}|[45]\d\d\ (?:client|server)\ error)
    | ^(?:{_HTTP_STATUS})(?=[,:]|\ (?:get|put|post|patch|delete)\b|\ (?-i:[A-Z]))
    | (?:^|\b(?:occurred|response)\ )[(\[](?:{_HTTP_STATUS})[)\]]
    | ^\(\d{{3,4}}, | ^\d{{4,6}}\ \(\w{{5}}\) | \b(?-i:ORA|PLS|TNS|DPY)-\d{{4,5}}\b
    """,
    re.I | re.X,
)
"""The numbers that say what went wrong, and so stay."""

_UNAVAILABLE = re.compile(
    r"\b(?:429|50[0234])\b|max retries exceeded|could not connect|connection (?:was closed|refused)"
    r"|timeout on endpoint|timed out"
    r"|\((?:ServiceUnavailable|SlowDown|Throttling\w*|InternalError)\)",
    re.I,
)
_WHAT_WAS_ASKED = re.compile(
    r"""(://[^/\s"']+|with url: )/[^\s"']*|(when calling the )\w+(?= operation)"""
)
"""If a server is unavailable, it makes no difference which path or operation was asked for."""

_VALUES = re.compile(
    rf"""
    ( (?:invalid\ input\ (?:syntax|value)\ for\ [\w\ ]{{1,40}}|out\ of\ range|could\ not\ convert
        \ string\ to\ \w+|invalid\ literal\ for\ int\(\)\ with\ base\ \d+|isoformat\ string):\ b?
    | (?:unable\ to\ parse\ string|time\ data|could\ not\ convert(?:\ string)?|\bvalue
        |duplicate\ entry)\ ){_QUOTED}
    | (unable\ to\ parse:\ |\)=\()[^,)]*
    | (\w\?)[\w.%-]{{1,100}}=[^\s"')]*
    | (/tmp/(?:airflow)?tmp)\w{{8}}
    | (\bpod\ [a-z0-9.-]{{1,250}}-)[a-z0-9]{{8}}\b
    """,
    re.I | re.X,
)
"""Each is some words that stay, then a row's value, a URL's query or a random name."""

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_VARIABLE = re.compile(
    rf"""
    \b(?:scheduled|manual|backfill|(?:asset|dataset)_triggered)__\d[\w:+.-]*
    | \b[0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{3}}-[0-9a-fA-F]{{12}}\b
    | \d{{4}}-?\d\d-?\d\d[T ]\d\d:?\d\d(?::?\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?
    | \b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{{0,6}},?\ )?(?:\d\d?\ {_MONTH}\b|{_MONTH}\ +\d\d?\b)
    | (?<![\w.+-])[\w.+-]{{1,64}}@[\w-]{{1,63}}\.[A-Za-z][\w.-]*
    | (?<![\w:])(?:[0-9a-f]{{0,4}}:){{2,7}}[0-9a-f]{{1,4}}\b
    | \b0x[0-9a-fA-F]+\b
    | \b\d+(?:\.\d*)?\ ?[kKMGT]i?B\b
    """,
    re.X,
)
_WORD = re.compile(r"[A-Za-z0-9]+")
_DIGITS = re.compile(r"\d+")
_HEXADECIMAL = re.compile(r"[0-9a-f]{6,}|[0-9A-F]{6,}")
_TECHNICAL = re.compile(
    r"(?:u?int|float|datetime|timedelta|utf|sha|ipv|s|ec|md|oauth|psycopg|urllib|boto|sqlite)\d+",
    re.I,
)
_NUMBERED_NAME = re.compile(r"[A-Za-z][A-Za-z_ .-]*\d\d?[A-Za-z_]*")
_SIGNED = re.compile(r"(?<![\w>])-(?=<\*>)")
_SEVERAL = re.compile(r"""<\*>(?:(?:[-_.:/+,]|['"]?, ['"]?| )?<\*>)+""")
_NAMED = re.compile(r"""(\b(?:column|key|field|attribute|variable) ['"]?)([\w.]{1,64})""", re.I)


def mask_message(message: str, own_ids: Iterable[str] = (), is_key: bool = False) -> str:
    """Return the first line of *message*, with `MASK` for ids, addresses, dates and numbers.

    *own_ids* are the failed task's. With *is_key* the message is a missing key, as in a `KeyError`.
    """
    text = _take_first_line(message[:_MAX_MESSAGE])
    if is_key and _NUMBERED_NAME.fullmatch(text.strip("'\"")):
        return text[:_MAX_PATTERN]
    for name in sorted(own_ids, key=len, reverse=True):
        # An id that is a plain word, such as `load`, is more often there as that word.
        if not is_key and not name.isalpha() and name in text:
            text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", MASK, text)
    text = _VALUES.sub(lambda found: found[found.lastindex or 0] + MASK, text)
    text = _VARIABLE.sub(MASK, text)
    codes = [found.span() for found in _CODE.finditer(text)]
    without_numbers = _DIGITS.sub("0", text) + "".join(f" {text[a:b]}" for a, b in codes)
    if _UNAVAILABLE.search(without_numbers):
        text = _WHAT_WAS_ASKED.sub(lambda found: found[found.lastindex or 0] + MASK, text)
    names = (one for one in _NAMED.finditer(text) if _NUMBERED_NAME.fullmatch(one[2]))
    kept = [found.span() for found in (*_CODE.finditer(text), *names)]

    def mask(word: re.Match[str]) -> str:
        stays = any(start <= word.start() < end for start, end in kept)
        return word[0] if stays else _mask_word(word[0])

    text = _SIGNED.sub("", _WORD.sub(mask, text))
    return _SEVERAL.sub(MASK, text)[:_MAX_PATTERN]


def _take_first_line(message: str) -> str:
    """Drivers add the statement, the row and a hint on further lines. A mere heading gets more."""
    text = ""
    for line in message.splitlines():
        text = " ".join([*text.split(), *line.split()])
        if text.count(" ") >= 2 and not text.endswith(":"):
            break
    return text


def _mask_word(word: str) -> str:
    if _HEXADECIMAL.fullmatch(word) and (len(word) >= 8 or not word.isalpha()):
        return MASK
    if word.isalpha() or _TECHNICAL.fullmatch(word):
        return MASK if len(word) >= 12 and _has_random_letters(word) else word
    is_random = len(word) >= 16 or len(_DIGITS.findall(word)) > 1 or not word[-1].isdigit()
    if is_random or (len(word) >= 5 and not _is_pronounceable(word)):
        return MASK
    return _DIGITS.sub(MASK, word)


def _has_random_letters(word: str) -> bool:
    """A name in camel case has fewer capitals than an id, or a long word in it."""
    if word.isupper():
        return not _is_pronounceable(word)
    has_many_capitals = sum(map(str.isupper, word)) >= len(word) / 3
    changes_case = len(re.findall("[a-z][A-Z]", word)) >= 2
    return has_many_capitals and changes_case and not re.search("[a-z]{6}", word)


def _is_pronounceable(word: str) -> bool:
    return bool(re.search("[aeiouy]", word, re.I)) and not re.search(r"[^aeiouy\d]{5}", word, re.I)
