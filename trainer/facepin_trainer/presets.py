"""Named settings, and how they scale with the data."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import ValidationError

from facepin.errors import OptionError
from facepin_trainer.settings import NO_AUGMENTATION, Settings

if TYPE_CHECKING:
    from facepin_trainer.datasets import Dataset

Values = dict[str, object]

_AS_PUBLISHED: Values = {
    **NO_AUGMENTATION,
    "box_jitter": 0.0,
    "patience": 0,
    "fresh_views": False,
    "borrowed_starts": 1.0,
    "views": 2,
    "view_starts": 10,
    "normalise_contrast": False,
    "robustness": 0.0,
    "first_components": 0,
    "components": 0,
    "refine_thresholds": False,
}

PRESETS: dict[str, Values] = {
    "ert": {},
    "ert-quick": {},
    "lbf": {"method": "lbf"},
    "lbf-fast": {"method": "lbf"},
    "network": {"network_samples": 5_000_000, "validation": 0.06},
    "ert-paper": _AS_PUBLISHED
    | {"splits": "shape", "stages": 10, "trees": 500, "depth": 5, "probes": 400, "candidates": 20}
    | {"pair_prior": 0.1, "shrinkage": 0.1, "ridge_passes": 0},
    "lbf-paper": _AS_PUBLISHED
    | {"method": "lbf", "stages": 5, "trees": 1224, "depth": 6, "probes": 64, "candidates": 500}
    | {"tree_share": 0.4, "tree_samples": 10**9, "first_radius": 0.3, "last_radius": 0.08},
}


def checked(values: Mapping[str, object]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            raise OptionError(f"there is no setting {first['loc'][0]!r}") from None
        name = f"{first['loc'][0]} = {first['input']}: " if first["loc"] else ""
        raise OptionError(name + first["msg"].removeprefix("Value error, ")) from None


def settings_for(preset: str, dataset: "Dataset", chosen: Mapping[str, object]) -> Settings:
    """The preset, scaled to the data unless it is a paper's, under the user's own choices."""
    values = PRESETS[preset]
    if not preset.endswith("-paper"):
        values = values | _scaled(checked(values), dataset)
    return checked({**values, **chosen})


def _scaled(settings: Settings, dataset: "Dataset") -> Values:
    images = len(dataset.samples)
    return {"views": math.ceil(settings.views * math.sqrt(3000 / images))}
