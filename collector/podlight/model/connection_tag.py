"""The name that a task gives its database connections."""

import hashlib
import re

import msgspec

from podlight.model.attempt import AttemptId

_TAG = re.compile(r"podlight:([0-9a-f]{12}):")


def digest_attempt(attempt: AttemptId) -> str:
    """The part of a tag that tells attempts apart."""
    return hashlib.blake2b(msgspec.json.encode(attempt), digest_size=6).hexdigest()


def format_tag(attempt: AttemptId) -> str:
    """At most 63 ASCII bytes, which is all that PostgreSQL keeps. The names are for people."""
    names = re.sub(r"[^A-Za-z0-9_./-]", "_", f"{attempt.dag_id}/{attempt.task_id}")
    return f"podlight:{digest_attempt(attempt)}:{names}"[:63]


def parse_tag(name: str) -> str | None:
    """The digest in a connection's name, or None if that is not a tag."""
    found = _TAG.match(name)
    return found[1] if found else None
