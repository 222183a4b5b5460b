"""Records in a model's card how the model was made. It works on any kind of .facepin file."""

from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from pydantic import ConfigDict

from facepin.errors import ModelError
from facepin.model.card import ModelCard
from facepin.model.container import (
    VERSION_DIGITS,
    FileHeader,
    is_model_file,
    stored_checksum,
    write_container,
)
from facepin_trainer.config import Terms


class _AnyHeader(FileHeader):
    model_config = ConfigDict(extra="allow")


def version_of(model: Path) -> str:
    return stored_checksum(model)[:VERSION_DIGITS]


def read_card(model: Path) -> ModelCard:
    return _read_header(model).card


def stamp_card(model: Path, terms: dict[str, Any], recipe: str, parents: dict[str, str]) -> None:
    """Rewrites the card in place. If there are `terms`, they replace all of the card's terms."""
    header = _read_header(model)
    kept = header.card.model_dump(exclude=set(Terms.model_fields) if terms else None)
    card = ModelCard.model_validate(kept | terms | {"recipe": recipe, "parents": parents})
    if card != header.card:
        header.card = card
        write_container(header, safetensors.numpy.load(model.read_bytes()), model)


def _read_header(model: Path) -> _AnyHeader:
    if not is_model_file(model):
        raise ModelError(f"{model} is not a facepin model file")
    try:
        with safetensors.safe_open(model, "np") as file:
            return _AnyHeader.model_validate_json(file.metadata()["facepin"])
    except (safetensors.SafetensorError, ValueError) as error:
        raise ModelError(f"{model} is damaged, or from a newer release") from error
