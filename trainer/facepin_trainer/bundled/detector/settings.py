"""The settings of a detector's training. The bundled detector's recipe is an example."""

from pydantic import BaseModel, ConfigDict, Field


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Round(_Strict):
    """In a round, the networks continue to train, on the previous round's hard negatives."""

    questions: int = Field(
        default=0, ge=0, description="Doubtful regions of the scenes that the teacher judges first"
    )
    proposer_samples: int = Field(ge=1, description="Canvases of 96 px, with about two faces each")
    screener_samples: int = Field(ge=1, description="Crops")
    refiner_samples: int = Field(ge=1, description="Crops")
    rate: float = Field(default=1, gt=0, description="A factor for the learning rates")


class DetectorSettings(_Strict):
    """All but the first two fields are copied to `DetectorHeader`, which explains them."""

    rounds: list[Round] = Field(min_length=1)
    seed: int = Field(default=0, ge=0)
    least_proposal: float = -4.5
    level_bonus: float = 0.7
    sideways_penalty: float = 1.5
    least_screened: float = -2.5
    least_first_look: float = -2.5
    screening_weight: float = 0
    mirror_weight: float = 0
    calibration: tuple[float, float, float] = (0.4, 0.6, 0)
