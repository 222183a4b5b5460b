"""Parsing a request into images and option values, within the service's limits.

A request's body is a raw image, a multipart form or JSON. The options that it yields are validated
later, by the pipeline's option classes.
"""

import codecs
from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import numpy as np
import pybase64
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from pydantic_core import from_json

from facepin.errors import ImageError, LimitError, OptionError, excerpt
from facepin.http.errors import MalformedBodyError
from facepin.http.settings import ServiceSettings

Values = dict[str, Any]
# The options that place faces. In a batch, each image has its own.
PER_IMAGE_OPTIONS = ("boxes", "previous", "five_points")
_CONTAINERS = (list, dict)


class Upload(NamedTuple):
    content_type: str
    query: str
    body: bytes


def parse_single(upload: Upload, settings: ServiceSettings) -> tuple[bytes, Values]:
    """Return the image file and the options, from both the body and the query string."""
    media_type, parameters = parse_options_header(upload.content_type)
    if media_type == "application/json":
        values = _merge(parse_query(upload.query, settings), parse_object(upload.body, settings))
        return decode_base64(values.pop("image", None)), values
    if media_type == "multipart/form-data":
        images, fields, _ = _parse_form(upload.body, parameters, settings)
        if len(images) != 1:
            raise ImageError(
                f"the form needs one file field named 'image', and has {len(images)}; "
                "/align/batch takes many"
            )
        return images[0], _parse_fields(parse_qsl(upload.query) + fields, settings)
    if upload.body.startswith(b"{"):
        raise ImageError("the body looks like JSON: send it with Content-Type: application/json")
    return upload.body, parse_query(upload.query, settings)


def parse_batch(upload: Upload, settings: ServiceSettings) -> tuple[Values, list[Values]]:
    """Return the options that apply to all images, and one dictionary for each image.

    That dictionary has the image's own options, and the key `image` with bytes or base64 text.
    """
    media_type, parameters = parse_options_header(upload.content_type)
    if media_type == "application/json":
        common = _merge(parse_query(upload.query, settings), parse_object(upload.body, settings))
        items = common.pop("images", None)
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise OptionError('the key \'images\' must be a list such as [{"image": "<base64>"}]')
        _check_batch_size(len(items), settings)
        return common, [_normalise(item) for item in items]
    if media_type != "multipart/form-data":
        raise MalformedBodyError("a batch must be multipart/form-data or application/json")
    images, fields, order = _parse_form(upload.body, parameters, settings)
    _check_batch_size(len(images), settings)
    items = [{"image": image} for image in images]
    per_image = list(PER_IMAGE_OPTIONS)
    if len(images) > 1 and order.count("box") > 1:
        per_image.append("box")
    for key in per_image:
        texts = [text for name, text in fields if name == key]
        if not any(texts):
            continue
        _check_one_per_image(key, order)
        for item, value in zip(items, _parse_per_image(key, texts, settings), strict=True):
            item.update(_merge(item, _normalise({key: value})))
    common_fields = [field for field in fields if field[0] not in per_image]
    return _parse_fields(parse_qsl(upload.query) + common_fields, settings), items


def _check_batch_size(count: int, settings: ServiceSettings) -> None:
    if count > settings.max_batch:
        raise LimitError(
            f"the batch has {count:,} images; the limit (max_batch) is {settings.max_batch:,}"
        )


def _check_one_per_image(key: str, order: list[str]) -> None:
    """Check that the form's fields named `key` pair up with its images without ambiguity.

    They must alternate with the images, or all come before them, or all come after them.
    """
    names = [name for name in order if name in (key, "image")]
    count, images = names.count(key), names.count("image")
    if count != images or len(list(groupby(names))) not in (2, len(names)):
        raise OptionError(
            f"the form has {images} images and {count} fields named {key}: give one for each "
            "image, in the same order; a field named boxes can hold a list of boxes"
        )


def _parse_per_image(key: str, texts: list[str], settings: ServiceSettings) -> list[Any]:
    if key == "box":
        return [text or None for text in texts]
    # Parse the fields as one JSON list, so that the limits on JSON apply to their total.
    joined = ",".join(text or "null" for text in texts)
    values: list[Any] = _parse_json(f"[{joined}]".encode(), key, settings)
    if len(values) != len(texts):
        raise OptionError(f"each field named {key} must be a JSON list, or null")
    return values


def parse_query(query: str, settings: ServiceSettings) -> Values:
    return _parse_fields(parse_qsl(query), settings)


def parse_object(text: bytes, settings: ServiceSettings) -> Values:
    values = _parse_json(text, "the body", settings)
    if not isinstance(values, dict):
        raise MalformedBodyError("the body must be a JSON object")
    return _normalise(values)


def _parse_fields(fields: Iterable[tuple[str, str]], settings: ServiceSettings) -> Values:
    """Return the options in (name, text) pairs. Blank ones, which browsers send, are ignored."""
    values: Values = {}
    repeated: dict[str, list[str]] = {}
    for name, text in fields:
        if not text.strip():
            continue
        if name in ("box", "include"):
            repeated.setdefault(name, []).append(text)
        elif name in values:
            raise _given_twice(name)
        elif name in PER_IMAGE_OPTIONS and text.startswith(("[", "{", "null")):
            values[name] = _parse_json(text.encode(), name, settings)
        else:
            values[name] = text
    if (names := repeated.get("include")) and names[0].startswith("["):
        repeated["include"] = _parse_json(",".join(names).encode(), "include", settings)
    return _merge(_normalise(values), _normalise(repeated))


def _normalise(values: Values) -> Values:
    """Drop the options that are null, and rename the alias `box` to `boxes`."""
    given = {name: value for name, value in values.items() if value is not None}
    if "box" in given and "boxes" not in given:
        given["boxes"] = given.pop("box")
    return given


def _merge(first: Values, second: Values) -> Values:
    for name in first.keys() & second.keys():
        raise _given_twice(name)
    return first | second


def _given_twice(name: str) -> OptionError:
    return OptionError(f"the option {excerpt(name)} is given twice")


def _parse_form(
    body: bytes, parameters: dict[str, str], settings: ServiceSettings
) -> tuple[list[bytes], list[tuple[str, str]], list[str]]:
    """Return a multipart form's images, its (name, text) fields, and all names in their order.

    Everything stays in memory: no upload is spooled to disk.
    """
    max_parts = settings.max_boxes + 4 * settings.max_batch + 32
    parts: list[tuple[str, list[bytes]]] = []
    try:
        with PushMultipartParser(parameters.get("boundary", "")) as parser:
            for event in parser.parse(body):
                if isinstance(event, MultipartSegment):
                    parts.append(("image" if event.name == "images" else event.name or "", []))
                elif event:
                    parts[-1][1].append(event)
                elif len(parts) > max_parts:
                    raise LimitError(
                        f"the form has more than the {max_parts:,} fields that the limits "
                        "(max_boxes, max_batch) leave room for"
                    )
    except MultipartError as error:
        raise MalformedBodyError(f"the body is not valid multipart: {error.args[0]}") from None
    images = [b"".join(chunks) for name, chunks in parts if name == "image"]
    fields = [(name, _field_text(name, chunks)) for name, chunks in parts if name != "image"]
    return images, fields, [name for name, _ in parts]


def _field_text(name: str, chunks: list[bytes]) -> str:
    try:
        return b"".join(chunks).decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise OptionError(
            f"the field {excerpt(name)} is not text; the image goes in a field named 'image'"
        ) from None


def _parse_json(text: bytes, name: str, settings: ServiceSettings) -> Any:
    """Parse JSON within the limits on its depth and size. `name` identifies it in errors.

    NaN and Infinity are accepted here, so that validation can later name the box that holds them.
    """
    # Estimate the number of values before parsing, because two bytes of JSON can become a hundred
    # bytes of Python objects.
    if len(text) > (limit := settings.max_json_values):
        characters = np.frombuffer(text, np.uint8)
        if sum(np.count_nonzero(characters == mark) for mark in b",[{") > limit:
            raise LimitError(
                f"{name} has too many values; the limit (max_json_values) is {limit:,}"
            )
    try:
        value = from_json(text.removeprefix(codecs.BOM_UTF8), cache_strings=False)
        if _fits_depth(value, settings.max_json_depth):
            return value
    except ValueError as error:
        if "recursion limit" not in str(error):
            raise MalformedBodyError(f"{name} is not valid JSON: {error}") from None
    raise LimitError(
        f"{name} is nested too deeply; the limit (max_json_depth) is {settings.max_json_depth}"
    )


def _fits_depth(value: Any, max_depth: int) -> bool:
    containers = [value] if type(value) in _CONTAINERS else []
    for _ in range(max_depth):
        children = (each.values() if type(each) is dict else each for each in containers)
        containers = [item for items in children for item in items if type(item) in _CONTAINERS]
        if not containers:
            return True
    return False


def decode_base64(value: object) -> bytes:
    """Decode a data URL, or standard or URL-safe base64. Line breaks and padding are optional."""
    if not isinstance(value, str):
        raise ImageError("the key 'image' must hold the image, as base64 or as a data URL")
    text = value.lstrip()
    start = text[:8].lower()
    if start.startswith(("http:", "https:", "file:")):
        raise ImageError("the service never fetches a URL: send the image itself, as base64")
    if start.startswith("data:"):
        text = text.partition(",")[2]
    try:
        standard = text.replace("-", "+").replace("_", "/")
        return pybase64.b64decode(standard, padded=False, ignorechars=b"= \t\r\n")
    except ValueError:
        raise ImageError("the key 'image' is neither base64 nor a base64 data URL") from None
