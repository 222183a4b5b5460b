"""Every training setting, with its meaning and its limits."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from facepin.model.arrays import GROUP_STEP, MAX_DEPTH, MAX_STARTS

Share = Annotated[float, Field(ge=0, le=1)]
Radius = Annotated[float, Field(gt=0, le=1)]


class Settings(BaseModel):
    """Lengths are in box sides. Presets start from these defaults."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    method: Literal["ert", "lbf"] = "ert"
    """ert boosts trees one after another; lbf grows forests, then fits all leaves together."""
    seed: int = Field(0, ge=0)
    """The same seed, data and settings give the same file."""
    validation: float = Field(0.1, ge=0, le=0.5)
    """The share of the data that is held out, to stop early and to calibrate the score."""
    patience: int = Field(2, ge=0)
    """Stop after this many stages without a lower validation error; 0 never stops early."""

    stages: int = Field(10, ge=1, le=100)
    """The most stages in the cascade."""
    trees: int = Field(612, ge=1, le=20000)
    """Trees in a stage."""
    depth: int = Field(4, ge=1, le=MAX_DEPTH)
    """Levels of tests in a tree."""
    first_components: int = Field(31, ge=0)
    """Principal components kept of the first stage's updates; 0 keeps every coordinate."""
    components: int = Field(63, ge=0)
    """The same for the last third of the stages. Leaves grow in steps at 31, 63, 95 and so on."""
    starts: int = Field(1, ge=1, le=MAX_STARTS)
    """The model runs its first stages from this many shifted starts, and merges the results."""
    start_stages: int = Field(3, ge=1)
    """How many stages those starts run apart."""

    splits: Literal["point", "shape"] = "point"
    """A tree's tests reduce the error of one landmark, or of the whole shape."""
    probes: int = Field(16, ge=GROUP_STEP, le=1024, multiple_of=GROUP_STEP)
    """Pixels in a group, from which a tree's tests choose. Shape splits have a single group."""
    groups: int = Field(0, ge=0, le=1000)
    """Groups of probes in a stage, each for one landmark; 0 is one for every landmark."""
    local_probes: bool = True
    """A group's probes lie around its own landmark, rather than around any."""
    first_radius: Radius = 0.26
    """How far probes lie from their landmark in the first stage."""
    last_radius: Radius = 0.06
    """The same in the last stage; it shrinks geometrically."""
    normalise_contrast: bool = True
    """Even out the brightness and contrast of each group."""
    candidates: int = Field(160, ge=1, le=4096)
    """Random tests tried at each node; point splits round it up to a multiple of 16."""
    refine_thresholds: bool = True
    """Point splits: give the winning test the best of all thresholds."""
    pair_prior: float = Field(0.1, ge=0)
    """Shape splits: a pair is drawn with weight exp(-distance / this); 0 is uniform."""
    tree_share: Share = 1.0
    """Point splits: each tree chooses its tests on its own draw of this share of the samples."""
    tree_samples: int = Field(28000, ge=2)
    """The most samples in that draw."""

    shrinkage: float = Field(0.12, gt=0, le=1)
    """ert: the share of its fit that each tree keeps."""
    averaged_trees: int = Field(1, ge=1, le=100)
    """ert: fit this many trees to the same residual and average them."""
    ridge: float = Field(40.0, gt=0)
    """The penalty of the global regression, as a number of images that pull a leaf to 0."""
    ridge_passes: int = Field(0, ge=0, le=100)
    """Passes of the global regression; with 0, the trees keep their own leaves."""
    robustness: Share = 1.0
    """Samples weigh error ** -this: 0 is least squares, and 1 minimises the mean distance."""

    views: int = Field(14, ge=1, le=100000)
    """Views of each image in a stage."""
    view_starts: int = Field(2, ge=1, le=1000)
    """Boxes and start shapes for each view."""
    fresh_views: bool = True
    """Draw new views for each stage."""
    borrowed_starts: Share = 0.0
    """The share of samples that start from another image's shape instead of the mean."""
    resolution: int = Field(112, ge=16, le=1024)
    """Pixels along a box's side in a view."""
    mirror: bool = True
    """Mirror half of the views, if the shape is symmetric."""
    rotation: float = Field(10.0, ge=0, le=180)
    """The standard deviation of a view's rotation, in degrees."""
    deformation: float = Field(0.6, ge=0, le=2)
    """Warp views along the shapes' main variations, such as yaw, by this many deviations."""
    rare_shapes: float = Field(1.0, ge=0, le=4)
    """Draw an image in proportion to its shape's distance from the mean, to this power."""
    occlusion: Share = 0.2
    """The share of views that are partly covered."""
    lighting: float = Field(0.8, ge=0, le=2)
    """The strength of changes to shading, contrast and noise."""
    low_quality: Share = 0.15
    """The share of views that are small, blurred or heavily compressed."""
    box_jitter: float = Field(0.04, ge=0, le=0.5)
    """The standard deviation of a box's shift and of the log of its size."""
    detector_boxes: Share = 0.3
    """The share of boxes drawn from the range of face detectors instead of near the given one."""
    forehead_boxes: Share = 0.0
    """The share of those that are centred higher still, as YuNet's and RetinaFace's are."""

    search: bool = False
    """The model searches its box or image for the object. On where the labels show it roaming."""
    good_error: float = Field(0.035, gt=0, le=1)
    """The score is the probability of a mean error under this share of the shape's diagonal."""
    judge_trees: int = Field(68, ge=1, le=5000)
    """Trees that score a fit."""
    point_judge_trees: int = Field(2, ge=0, le=100)
    """Trees for each landmark that score the points; 0 leaves point scores out."""

    network_samples: int = Field(0, ge=0)
    """Views that the start network trains on; with 0, the start is the mean shape."""
    network_width: int = Field(32, ge=8, le=256, multiple_of=8)
    """The network's layers have two, four and eight times this many channels."""
    large_samples: int = Field(0, ge=0)
    """Views that a second, larger network trains on, for doubtful fits; 0 leaves it out."""
    large_width: int = Field(48, ge=8, le=256, multiple_of=8)
    """The width of that network."""
    retry_below: Share = 0.95
    """A face model with a network tries again where its first fit scores less than this."""
    extra_share: float = Field(0.31, gt=0, lt=1)
    """The share of a network's views that come from the extra data."""
    network_roll: float = Field(50.0, ge=0, le=180)
    """The greatest rotation that the network learns, in degrees."""

    def group_count(self, points: int) -> int:
        return 1 if self.splits == "shape" else min(self.groups or points, self.trees)

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.method == "lbf" and self.splits == "shape":
            raise ValueError("lbf's forests split on one landmark: splits must be 'point'")
        if self.trees % self.averaged_trees:
            raise ValueError("trees must be a multiple of averaged_trees")
        if self.splits == "shape" and self.candidates > 100:
            raise ValueError("shape splits try at most 100 candidates")
        if self.large_samples and not self.network_samples:
            raise ValueError("a large network needs a small one: set network_samples")
        if self.tree_share == 0:
            raise ValueError("tree_share must be above 0")
        return self


NO_AUGMENTATION = dict.fromkeys(
    (
        *("rotation", "deformation", "rare_shapes", "occlusion"),
        *("lighting", "low_quality", "detector_boxes"),
    ),
    0.0,
)
