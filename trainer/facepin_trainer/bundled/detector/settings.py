"""The settings of a detector's training. The bundled detector's recipe is an example."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Round(_Strict):
    """In a round, both networks continue to train, on the previous round's hard negatives."""

    proposer_samples: int = Field(ge=1, description="Canvases of 96 px, with a face or two each")
    refiner_samples: int = Field(ge=1, description="Crops")
    label: bool = Field(default=False, description="First find the scenes' own faces afresh")


class DetectorSettings(_Strict):
    rounds: list[Round] = Field(min_length=1)
    seed: int = Field(default=0, ge=0)
    least_proposal: float = Field(default=-3, description="The least logit of a refined proposal")
    least_first_look: float = Field(
        default=-2.5, description="The least logit that is refined again"
    )
    calibration: tuple[float, float, float] = Field(
        default=(0.4, 0.6, 0), description="Weights of both refinements' logits, and an intercept"
    )

    @model_validator(mode="after")
    def _first_round_has_no_labels(self) -> Self:
        if self.rounds[0].label:
            raise ValueError("the first round cannot label: there is no detector yet to do it")
        return self
