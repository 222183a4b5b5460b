"""Parsing of lines, numbers, XML and JSON for the readers. Errors name the file and the line."""

import math
import re
from pathlib import Path
from typing import Annotated, TypeVar
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pydantic import AfterValidator, TypeAdapter, ValidationError

from facepin.errors import excerpt, first_problem
from facepin.io.tables import Row, parse_number
from facepin_trainer.datasets.dataset import DatasetError

Document = TypeVar("Document")
# A string field that is compared without regard to case or surrounding spaces.
Keyword = Annotated[str, AfterValidator(lambda word: word.strip().lower())]
# `read_xml` stores each element's file:line under this attribute name. A real XML attribute cannot
# contain a space, so the two never clash.
SOURCE = " source"


def read_text(path: Path, errors: str = "replace") -> str:
    # Invalid bytes are tolerated, so that a comment in another encoding does not block the numbers.
    return path.read_text(encoding="utf-8-sig", errors=errors)


def read_lines(path: Path) -> list[tuple[str, str]]:
    """Returns (file:line, stripped text) for each line that is not blank."""
    # With surrogateescape, a line that is not valid UTF-8 can be written back unchanged.
    text = read_text(path, "surrogateescape")
    if "\0" in text:
        raise DatasetError(f"{path} is not UTF-8 text: save it as UTF-8")
    name, lines = str(path), enumerate(map(str.strip, text.split("\n")), start=1)
    return [(f"{name}:{index}", line) for index, line in lines if line]


def number(text: str, source: str) -> float:
    """Parses a coordinate. A missing-value mark, such as NA, gives NaN."""
    try:
        return parse_number(text)
    except ValueError:
        raise DatasetError(f"{source}: {excerpt(text.strip())} is not a number") from None


def as_scale(text: str) -> float | None:
    """Parses a pixel's real length. Returns None for 0 or a blank, which tools write for none."""
    try:
        scale = parse_number(text)
    except ValueError:
        return None
    return scale if 0 < scale < math.inf else None


def pair(line: str, source: str) -> tuple[float, float]:
    """Parses a line that holds a point's x and y."""
    # Try the common forms "x y" and "x,y" first, because a data set can have millions of them.
    try:
        x, y = line.split("," if "," in line else None)
        return float(x), float(y)
    except ValueError:
        fields = re.split(r",?[\s;]+", line.strip(" \t;,"))
    if len(fields) == 1:
        fields = fields[0].split(",")
    if len(fields) != 2:
        raise DatasetError(f"{source}: expected a point's x and y, found {line[:60]!r}")
    return number(fields[0], source), number(fields[1], source)


def count(text: str, source: str) -> int:
    if not re.fullmatch(r"\d{1,9}", text.strip()):
        raise DatasetError(f"{source}: {text.strip()[:40]!r} is not a count")
    return int(text)


def check_width(row: Row, columns: int) -> None:
    """Refuses a row that is wider than the header, as its numbers may be in the wrong columns."""
    if any(row.cells[columns:]):
        raise DatasetError(
            f"{row.source}: the row has {len(row.cells)} cells, but the header has {columns}; "
            "is there an unquoted comma in a name or a number?"
        )


def read_xml(path: Path) -> Element:
    """Returns the root element, with all tags and attribute names in lower case.

    Each element has its file:line in the attribute SOURCE. Entity declarations are refused, because
    expanding them can exhaust memory.
    """
    parser = expat.ParserCreate()
    builder, file = TreeBuilder(), str(path)

    def start(tag: str, attributes: dict[str, str]) -> None:
        lowered = {name.lower(): value for name, value in attributes.items()}
        lowered[SOURCE] = f"{file}:{parser.CurrentLineNumber}"
        builder.start(tag.lower(), lowered)

    def refuse_entity(name: str, *details: object) -> None:
        raise DatasetError(
            f"{path}:{parser.CurrentLineNumber}: the XML entity {name!r} is not expanded: "
            "write its text in place and remove the declaration"
        )

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(path.read_bytes(), True)
    except DatasetError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise DatasetError(f"{path}:{parser.CurrentLineNumber}: not valid XML: {error}") from None
    return builder.close()


def attribute(element: Element, name: str) -> str:
    if name not in element.attrib:
        raise DatasetError(f"{element.get(SOURCE)}: <{element.tag}> has no {name}")
    return element.attrib[name]


def numbers(element: Element, *names: str) -> list[float]:
    return [number(attribute(element, name), element.attrib[SOURCE]) for name in names]


def is_set(element: Element, name: str) -> bool:
    return element.get(name, "").strip().lower() in ("1", "true")


def read_json(path: Path, schema: TypeAdapter[Document]) -> Document:
    """Parses and validates a JSON file.

    JSON is often a single line, so an error gives the value's path, such as annotations.3.bbox.
    """
    try:
        return schema.validate_json(read_text(path))
    except ValidationError as error:
        place, problem = first_problem(error)
        raise DatasetError(f"{path}{':' if place else ''}{place}: {problem}") from None
