"""This package writes to and reads from Grafana Loki."""

from podlight.net.client import describe_reply

NO_TENANT = b"no org id"
"""Loki says this, with a 401 or a 400, when it has several tenants and a request names none."""


def describe_failure(name: str, status: int, body: bytes) -> str:
    problem = describe_reply(name, status, body)
    if NO_TENANT in body:
        return f"{problem}; the tenant is missing: set loki.tenant"
    return problem
