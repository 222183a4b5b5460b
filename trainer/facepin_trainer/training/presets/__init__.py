"""Named settings, one in each TOML file here, and how they scale with the data."""

import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import ValidationError

from facepin.errors import OptionError
from facepin_trainer.settings import Settings

if TYPE_CHECKING:
    from facepin_trainer.datasets import Dataset

Values = dict[str, object]

# The presets are tuned on 300-W.
_REFERENCE_IMAGES, _REFERENCE_POINTS = 2869, 68
_FEWEST_GROUPS = 24

PRESETS: dict[str, Values] = {
    path.stem: tomllib.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("*.toml"), key=lambda path: path.stem)
}
# The search starts up to a fifth of the object's length and 15 degrees away from it.
_ROAMING: Values = (
    {"box_jitter": 0.11, "rotation": 13.0, "detector_boxes": 0.0, "occlusion": 0.1}
    | {"first_radius": 0.35, "last_radius": 0.025, "candidates": 96, "rare_shapes": 0.5}
    | {"resolution": 160, "low_quality": 0.0, "judge_trees": 240, "good_error": 0.08}
)


def checked(values: Mapping[str, object]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            raise OptionError(f"there is no setting {first['loc'][0]!r}") from None
        name = f"{first['loc'][0]} = {first['input']}: " if first["loc"] else ""
        raise OptionError(name + first["msg"].removeprefix("Value error, ")) from None


def settings_for(preset: str, dataset: "Dataset | None", chosen: Mapping[str, object]) -> Settings:
    """The preset, scaled to the data unless it is a paper's, under the user's own choices."""
    values = PRESETS[preset]
    if dataset and not preset.endswith("-paper"):
        from facepin_trainer.training.search import roams  # It compiles kernels: not for --help.

        values = values | _scaled(checked(values), dataset)
        if checked({**values, **chosen}).search if "search" in chosen else roams(dataset):
            values |= _ROAMING | {"search": True}
    return checked({**values, **chosen})


def _scaled(settings: Settings, dataset: "Dataset") -> Values:
    images, points = len(dataset.samples), len(dataset.point_names)
    # Above the reference, a model would grow slower to run; it gets more samples, but no larger.
    size = images / _REFERENCE_IMAGES
    trees = settings.trees * min(size, 1) ** 0.3 * math.sqrt(points / _REFERENCE_POINTS)
    repeats = settings.view_starts * (4 if images < 100 else 2 if images < 1000 else 1)
    samples = (
        settings.views * settings.view_starts * _REFERENCE_IMAGES * min(math.pow(size, 0.6), 3.0)
    )
    samples /= max(1 - np.isnan(dataset.shapes()).mean(), 0.25)  # makes up for missing labels
    values: Values = {
        "trees": max(round(trees / 4) * 4, points, min(settings.trees, 96)),
        "view_starts": repeats,
        "views": max(round(samples / repeats / images), 1),
        "tree_samples": min(settings.tree_samples, max(round(samples / 2), 2)),
    }
    if points < _FEWEST_GROUPS:
        values["groups"] = points * math.ceil(_FEWEST_GROUPS / points)
    elif points > 2 * _REFERENCE_POINTS:
        values |= {"groups": 0, "first_components": 63, "components": 127}
    if images < 500:
        values |= {"deformation": 1.1, "resolution": 160, "last_radius": 0.035, "shrinkage": 0.2}
    elif images > 20000:
        values["resolution"] = 72
    if dataset.whole_image or (not dataset.has_face_scheme and any(s.box for s in dataset.samples)):
        values |= {"detector_boxes": 0.0}
    if dataset.whole_image:
        # Specimens are photographed with care, and their points are wanted to the pixel.
        values |= {"rotation": 5.0, "occlusion": 0.0, "low_quality": 0.0, "rare_shapes": 0.5}
        values |= {"resolution": 352 if images < 2000 else 160, "candidates": 64}
        values |= {"first_radius": 0.2, "last_radius": 0.02}
    return values
