"""Reads a `--config` file: training settings in TOML, with a table `card` for the model card."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from facepin.errors import OptionError, first_problem


class Terms(BaseModel):
    """The parts of the model card that only the user knows."""

    model_config = ConfigDict(extra="forbid")

    description: str = ""
    training_data: str = ""
    licence: str = ""
    commercial_use: bool | None = None
    attribution: str = ""
    is_face: bool | None = None


def take_terms(config: dict[str, Any], path: Path) -> dict[str, Any]:
    """Removes the table `card` from `config` and returns it, validated. `path` is for errors."""
    try:
        return Terms.model_validate(config.pop("card", {})).model_dump(exclude_unset=True)
    except ValidationError as error:
        place, problem = first_problem(error)
        place, known = f"card.{place}".rstrip("."), ", ".join(Terms.model_fields)
        raise OptionError(f"{path}: {place}: {problem}; a card has {known}") from None


def read_config(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise OptionError(f"{path} is not TOML in UTF-8: {error}") from None
    return _normalise_keys(values)


def _normalise_keys(table: dict[str, Any]) -> dict[str, Any]:
    return {
        name.lower().replace("-", "_"): _normalise_keys(value) if isinstance(value, dict) else value
        for name, value in table.items()
    }


def read_settings(path: Path) -> dict[str, Any]:
    """A file's settings, without its card."""
    config = read_config(path)
    take_terms(config, path)
    return config
