"""A model's card, which describes it and states its terms, and the check of those terms."""

import os
from typing import Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from facepin.errors import ModelError, OptionError

VARIABLE = "FACEPIN_COMMERCIAL_ONLY"
TERMS = {
    True: "its terms allow commercial use",
    False: "its terms rule out commercial use",
    None: "it does not say whether commercial use is allowed",
}


class ModelCard(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: str = Field(description="ert, lbf, network+ert, dlib or opencv-lbf")
    description: str = ""
    point_names: list[str] = Field(min_length=1)
    mirror_pairs: list[tuple[int, int]] = Field(
        default=[], description="Points that change places when the image is mirrored"
    )
    scheme: str | None = Field(
        default=None, description="'ibug68' where the points follow iBUG's 68-point face scheme"
    )
    whole_image: bool = Field(default=False, description="The model needs no boxes")
    is_face: bool | None = Field(
        default=None,
        description="Whether the object is a human face. If false, the model gets no detector "
        "unless one is named; null where it was not recorded",
    )
    finds: Literal["one", "several"] | None = Field(
        default=None, description="How many objects the model itself finds in a photo without boxes"
    )
    two_sided: bool = Field(default=False, description="The object may also appear mirrored")
    training_data: str = ""
    licence: str = "Not stated"
    commercial_use: bool | None = Field(
        default=None, description="Whether the terms allow it; null where they are not stated"
    )
    attribution: str = ""
    settings: dict[str, JsonValue] = {}
    errors: dict[str, dict[str, float]] = Field(
        default={}, description="Measured errors, by data set and measure"
    )
    recipe: str = Field(default="", description="A hash of the rebuild step that made the model")
    parents: dict[str, str] = Field(
        default={}, description="The versions of the models and reused files that it was made from"
    )

    @model_validator(mode="after")
    def _pairs_name_points(self) -> Self:
        paired = [point for pair in self.mirror_pairs for point in pair]
        if len(set(paired)) < len(paired) or not set(paired) <= set(range(len(self.point_names))):
            raise ValueError("mirror pairs must name existing points, each at most once")
        return self


class TermsError(ModelError):
    """A sound model was refused because its terms do not allow commercial use."""


def is_commercial_only() -> bool:
    """Reads FACEPIN_COMMERCIAL_ONLY. A value that is neither true nor false is an error."""
    value = os.environ.get(VARIABLE, "").strip()
    try:
        return bool(value) and TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise OptionError(f"{VARIABLE} must be true or false") from None


def require_terms(card: ModelCard, name: str, commercial_only: bool | None = None) -> None:
    """Raises TermsError if only commercial models are wanted and this card does not allow that.

    With `commercial_only=None`, the variable FACEPIN_COMMERCIAL_ONLY decides.
    """
    if commercial_only is None:
        commercial_only = is_commercial_only()
    if commercial_only and not card.commercial_use:
        raise TermsError(f"commercial_only refuses the model {name}: {TERMS[card.commercial_use]}")
