"""Masks the secrets that Airflow knows, also in the escaped forms that its own masker misses."""

import json
import re
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

import msgspec

from podlight_airflow import versions

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode
_has_escape = re.compile(r"""[\\%+]|'"'""").search
# KubernetesPodOperator follows this sentence with the termination message and the whole pod.
_POD_DUMP = re.compile(
    r"(Pod \S+ returned a failure\.).*?(?=\n\n(?:During handling of|The above exception)|\Z)", re.S
)


def require_masker() -> None:
    """Raise unless Airflow's masker still has what this module reads."""
    module = versions.import_masker()
    versions.require(module.redact, "value")
    versions.require_attributes(module.SecretsMasker(), "patterns", "replacer")
    versions.require(module._secrets_masker)


def mask(value: T) -> T:
    """*value* with every secret that Airflow knows in this process masked, in every form."""
    masked: T = versions.import_masker().redact(value)
    return mask_escaped(masked)


def mask_escaped(value: T) -> T:
    """Mask what Airflow's masker has left: secrets as `repr`, JSON, a URL or a shell has them."""
    # Every line passes here, and encoding one is several times quicker than walking it.
    try:
        if len(encoded := _encode(value)) == len(encoded.translate(None, b"\\%+")):
            return value
    except (TypeError, ValueError):
        pass
    masker = versions.import_masker()._secrets_masker()
    if masker.replacer and (forms := _list_escaped(masker, masker.replacer)):
        masked: T = _replace(value, forms)
        return masked
    return value


def mask_text(text: str, limit: int) -> str:
    """Text for a fact. It is masked before it is cut, as part of a secret would not be found."""
    return mask(text)[:limit].encode(errors="replace").decode()


def remove_pod_dump(text: str) -> str:
    """An error or a traceback without the pod in it, whose `args` and `env` may hold secrets."""
    return _POD_DUMP.sub(r"\1", text)


@lru_cache(maxsize=1)
def _list_escaped(masker: Any, _replacer: object) -> list[str]:
    """The longest comes first. The masker makes a new replacer whenever it learns a secret."""
    secrets = {re.sub(r"\\(.)", r"\1", one, flags=re.S) for one in tuple(masker.patterns)}
    forms = {form for secret in secrets for form in _escape(secret)}
    return sorted(forms - secrets, key=len, reverse=True)


def _escape(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    once = _escape_backslashes(secret)
    # A traceback that holds a `repr` is often quoted again, as JSON for one.
    twice = {again for form in once for again in _escape_backslashes(form)}
    in_urls = {quote(raw), quote(raw, safe=""), quote_plus(raw), quote(raw, safe=" +")}
    return once | twice | in_urls | {secret.replace("'", "'\"'\"'")}


def _escape_backslashes(text: str) -> set[str]:
    # Whether `repr` escapes an apostrophe depends on what else the string holds.
    quoted = text + '"'
    literals = {repr(quoted), ascii(quoted), repr(quoted.encode(errors="replace"))[1:]}
    forms = {literal[1:-2] for literal in literals}
    forms |= {form.replace("\\'", "'") for form in forms}
    return forms | {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}


def _replace(value: Any, forms: list[str]) -> Any:
    if isinstance(value, str):
        if _has_escape(value):
            for form in forms:
                value = value.replace(form, "***")
        return value
    if isinstance(value, dict):
        return {key: _replace(item, forms) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace(item, forms) for item in value]
    return value
