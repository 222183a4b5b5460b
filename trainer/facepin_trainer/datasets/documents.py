"""Parsing XML and JSON so that an error names its place."""

from pathlib import Path
from typing import Annotated, TypeVar
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pydantic import AfterValidator, TypeAdapter, ValidationError

from facepin_trainer.datasets.dataset import DatasetError
from facepin_trainer.datasets.text import number, read_text

Document = TypeVar("Document")
Keyword = Annotated[str, AfterValidator(lambda word: word.strip().lower())]
# No attribute in a file can have this name.
SOURCE = " source"


def read_xml(path: Path) -> Element:
    """The root, with tags and attribute names in lower case and each file:line under SOURCE."""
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
    """JSON is often one line, so a wrong value is named by its keys, such as annotations.3.bbox."""
    try:
        return schema.validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(key) for key in first["loc"])
        raise DatasetError(f"{path}{':' if place else ''}{place}: {first['msg']}") from None
