"""Generates the OpenAPI document of the exporter's API from the request types."""

import inspect
from importlib.metadata import version
from typing import Any, get_args, get_type_hints

import msgspec

from podlight.model.attempt import AttemptId
from podlight.tracker.requests import ApiRequest

PATH = "/v1/openapi.json"

_ERRORS = {
    "400": "A parameter is wrong, or names what is not on record.",
    "401": "The token is missing or wrong.",
    "403": "The token is not good for that install.",
    "502": "A log store failed.",
    "503": "The exporter is busy, or its ledger is not available. Try again.",
}
_NUMBER = {"type": ["number", "null"]}
_ATTEMPT_FIGURES = ("duration_seconds", "cpu_seconds", "peak_memory_bytes")


class ApiError(msgspec.Struct):
    """Why a request was refused."""

    title: str
    description: str


def build_document() -> dict[str, Any]:
    requests = get_args(ApiRequest)
    # `answer` names its connection's type without importing it.
    answers = [
        get_type_hints(one.answer, localns={"Connection": object})["return"] for one in requests
    ]
    (error, *references), schemas = msgspec.json.schema_components(
        [ApiError, *requests, *answers], ref_template="#/components/schemas/{name}"
    )
    _add_attempt_fields(schemas)
    paths = {}
    for request, asked, answer in zip(
        requests, references, references[len(requests) :], strict=False
    ):
        summary, _, description = inspect.cleandoc(request.__doc__).partition("\n\n")
        responses = {"200": {"description": "The answer.", **_as_json(answer)}}
        responses |= {
            code: {"description": text, **_as_json(error)} for code, text in _ERRORS.items()
        }
        shared = {"summary": summary, "description": description, "responses": responses}
        name, parameters = request.PATH.removeprefix("/v1/"), schemas[request.__name__]
        body = {"required": True, **_as_json(asked)}
        paths[request.PATH] = {
            "get": {"operationId": f"get-{name}", "parameters": _list_query(parameters), **shared},
            "post": {"operationId": f"post-{name}", "requestBody": body, **shared},
        }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Podlight's exporter",
            "version": version("podlight"),
            "description": "Each request only reads. POST takes the same parameters as GET, and "
            "also those that are lists. Times are Unix seconds unless a request says otherwise.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _as_json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _list_query(parameters: dict[str, Any]) -> list[dict[str, Any]]:
    """A query has no null and no list: an optional parameter is left out, and a list needs POST."""
    listed = []
    for name, schema in parameters["properties"].items():
        schema = next(one for one in schema.get("anyOf", [schema]) if one.get("type") != "null")
        if schema.get("type") != "array":
            required = name in parameters["required"]
            listed.append({"name": name, "in": "query", "required": required, "schema": schema})
    return listed


def _add_attempt_fields(schemas: dict[str, Any]) -> None:
    """Describe what `explain.fields.encode_attempts` adds to each attempt of `/v1/attempts`."""
    ids = zip(AttemptId.__struct_fields__, schemas["AttemptId"]["prefixItems"], strict=True)
    schemas["Summary"]["properties"] |= dict(ids) | dict.fromkeys(_ATTEMPT_FIGURES, _NUMBER)
    cause, phase = (schemas[name]["properties"] for name in ("Cause", "Phase"))
    cause["exact_kind"], phase["exact_name"], phase["seconds"] = (
        cause["kind"],
        phase["name"],
        _NUMBER,
    )
