"""The parts of the OpenAPI document that FastAPI cannot infer, because routes read raw bodies."""

from typing import Any

from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from facepin.http.auth import GUARDED_PATHS
from facepin.http.errors import PROBLEM_JSON
from facepin.http.parsing import PER_IMAGE_OPTIONS
from facepin.http.routes.pictures import (
    MATRIX_HEADER,
    MEDIA_TYPES,
    PREVIEW_TYPES,
    CropOptions,
    PreviewOptions,
)
from facepin.pipeline.options import AlignOptions
from facepin.pipeline.result import Alignment

Schema = dict[str, Any]
_REFERENCE = "#/components/schemas/{model}"
_BINARY = {"type": "string", "format": "binary"}
_BASE64 = {"type": "string", "description": "The image, as base64 or as a data URL"}
_BOX_PARAMETER = {
    "name": "box",
    "in": "query",
    "description": "A face's box, such as 178,74,270,172; repeat it for more faces",
    "schema": {"type": "array", "items": {"type": "string", "examples": [""]}},
}
_JSON_EXAMPLE = {"examples": [{"image": "<base64>"}]}
_KEY_SCHEMES = {
    "ApiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    "Bearer": {"type": "http", "scheme": "bearer"},
}


# These classes only describe responses in the document. Tests check real responses against them.
class Problem(BaseModel):
    """An error, in the format of RFC 9457."""

    type: str
    title: str
    status: int
    detail: str = Field(description="The cause, in words that are safe to show to a user")
    code: str = Field(description="A stable identifier, for programs to test")
    request_id: str


class Failure(BaseModel):
    error: Problem


class BatchResults(BaseModel):
    results: list[Alignment | Failure]


def complete(document: Schema, *, keys: bool) -> Schema:
    """Add request bodies, responses and errors to the document, and API keys if `keys` is set."""
    paths, components = document["paths"], document["components"]
    responses = [(model, "serialization") for model in (BatchResults, Problem)]
    schemas = components["schemas"]
    schemas |= models_json_schema(responses, ref_template=_REFERENCE)[1]["$defs"]  # type: ignore[arg-type]
    del schemas["HTTPValidationError"], schemas["ValidationError"]

    alignment = {"application/json": {"schema": _ref("Alignment")}}
    pictures = {kind: {"schema": _BINARY} for kind in MEDIA_TYPES}
    previews = {kind: {"schema": _BINARY} for kind in PREVIEW_TYPES}
    for path, name, options, content in (
        ("/align", "Align", AlignOptions, alignment),
        ("/align/crop", "Crop", CropOptions, alignment | pictures),
        ("/align/preview", "Preview", PreviewOptions, previews),
    ):
        operation = paths[path]["post"]
        operation |= _single_request(name, _properties(options, schemas), schemas)
        operation["responses"]["200"]["content"] = content
    paths["/align/crop"]["post"]["responses"]["200"]["headers"] = {
        MATRIX_HEADER: {"description": "With an image: its matrix", "schema": {"type": "string"}}
    }
    batch = paths["/align/batch"]["post"]
    batch |= _batch_request(_properties(AlignOptions, schemas), schemas)
    batch["responses"]["200"]["content"] = {"application/json": {"schema": _ref("BatchResults")}}

    for path, operations in paths.items():
        for operation in operations.values():
            operation["responses"] |= _error_responses(path)
            if keys and path.startswith(GUARDED_PATHS):
                operation["security"] = [{scheme: []} for scheme in _KEY_SCHEMES]
                components["securitySchemes"] = _KEY_SCHEMES
    return document


def _properties(options: type[AlignOptions], schemas: Schema) -> dict[str, Schema]:
    """Return each option's schema, with its default moved into its description.

    Generated clients would otherwise send each default twice: in the query and in the body. Each
    list of choices goes into `schemas`, so that they get one enum for it and not one for each use.
    """
    properties = {}
    for name, schema in options.model_json_schema()["properties"].items():
        text = schema["description"]
        if default := schema.pop("default", None):
            text += f" (default: {default})"
        plain = schema["anyOf"][0] if "anyOf" in schema else schema
        plain.pop("title", None)
        if "enum" in (choices := plain.get("items", plain)):
            title = name.title().replace("_", "")
            schemas[title] = {"type": choices.pop("type"), "enum": choices.pop("enum")}
            choices |= _ref(title)
        properties[name] = plain | {"description": text}
    return properties


def _single_request(name: str, options: dict[str, Schema], schemas: Schema) -> Schema:
    as_text = options | {key: _json_text(options[key]) for key in PER_IMAGE_OPTIONS}
    schemas[f"{name}Json"] = _object({"image": _BASE64} | options, "image") | _JSON_EXAMPLE
    schemas[f"{name}Form"] = _object({"image": _BINARY} | _with_empty_examples(as_text), "image")
    content = {
        "multipart/form-data": {"schema": _ref(f"{name}Form")},
        "application/json": {"schema": _ref(f"{name}Json")},
        "application/octet-stream": {"schema": _BINARY},
    }
    body = {"required": True, "content": content}
    return {"parameters": [_BOX_PARAMETER, *_query(as_text)], "requestBody": body}


def _batch_request(options: dict[str, Schema], schemas: Schema) -> Schema:
    common = {key: schema for key, schema in options.items() if key not in PER_IMAGE_OPTIONS}
    each = {
        key: _list_of(_json_text(options[key]) | {"examples": [""]})
        | {"description": "One for each image, in order"}
        for key in PER_IMAGE_OPTIONS
    }
    schemas["BatchJson"] = _object({"images": _list_of(_ref("AlignJson"))} | common, "images")
    schemas["BatchJson"]["examples"] = [{"images": _JSON_EXAMPLE["examples"]}]
    fields = _with_empty_examples(each | common)
    schemas["BatchForm"] = _object({"image": _list_of(_BINARY)} | fields, "image")
    content = {
        "multipart/form-data": {
            "schema": _ref("BatchForm"),
            # Send each list item as its own field. By default Swagger UI joins them with commas.
            "encoding": {key: {"style": "form", "explode": True} for key in PER_IMAGE_OPTIONS},
        },
        "application/json": {"schema": _ref("BatchJson")},
    }
    return {"parameters": _query(common), "requestBody": {"required": True, "content": content}}


def _with_empty_examples(fields: dict[str, Schema]) -> dict[str, Schema]:
    """Give fields empty examples. Without them, Swagger UI sends placeholder values."""
    return {
        key: schema | {"examples": [[] if schema.get("type") == "array" else ""]}
        for key, schema in fields.items()
    }


def _query(options: dict[str, Schema]) -> list[Schema]:
    return [
        {"name": key, "in": "query", "description": schema["description"], "schema": schema}
        for key, schema in options.items()
    ]


def _error_responses(path: str) -> Schema:
    statuses = {
        400: "A malformed body",
        401: "No valid API key, where keys are set",
        404: "An unknown model",
        406: "An image was asked for, but there is not exactly one face",
        408: "The body came too slowly",
        413: "Past a limit",
        415: "An image format that is not supported",
        422: "A bad image, box or option",
        503: "Overloaded or shutting down; see Retry-After",
    }
    by_path = {"/readyz": [503], "/models": [401], "/models/{name}": [401, 404, 422]}
    if path.startswith("/align"):
        by_path[path] = [status for status in statuses if status != 406 or path == "/align/crop"]
    content = {PROBLEM_JSON: {"schema": _ref("Problem")}}
    return {
        str(status): {"description": statuses[status], "content": content}
        for status in by_path.get(path, [])
    }


def _json_text(schema: Schema) -> Schema:
    return {"type": "string", "description": f"{schema['description']}. As JSON"}


def _object(properties: dict[str, Any], required: str) -> Schema:
    schema = {"type": "object", "properties": properties, "required": [required]}
    return schema | {"additionalProperties": False}


def _list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _ref(name: str) -> Schema:
    return {"$ref": _REFERENCE.format(model=name)}
