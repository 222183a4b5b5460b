"""A model in memory. Building one checks every shape and index that compiled code relies on.

Shapes are in box units: the origin is the centre of the box, and its side is 1.
"""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from facepin.errors import ModelError
from facepin.geometry import Array, Floats
from facepin.model.card import ModelCard
from facepin.schemes import SCHEMES, HasScheme, Scheme

MAX_DEPTH = 8
MAX_PROBES = 32767
MAX_STARTS = 16
MAX_NETWORK_SIZE = 256
MAX_WEIGHT = 64
CROP_GAIN, CROP_ZERO = 24, 128
GROUP_STEP = 16
LEAF_STEP = 32
MAX_SEARCH_STARTS = 20000
HEAD_OUTPUTS = 2
NETWORK_CONFIDENCE = 2
SCORE_FEATURES = HEAD_OUTPUTS + 3 + NETWORK_CONFIDENCE + 2
_LARGEST, _LARGEST_MAP = 1e4, 1 << 22


class Convention(IntEnum):
    """Whose rules turn a box and an offset into a pixel value; see docs/internals.md."""

    FACEPIN = 0
    DLIB = 1
    OPENCV = 2


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelError(problem)


def _require_array(name: str, array: Array, dtype: type, *shape: int | None) -> None:
    fits = array.ndim == len(shape) and all(
        wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    )
    _require(fits, f"{name} has the wrong shape, {array.shape}")
    _require(array.dtype == dtype, f"{name} holds {array.dtype}, not {np.dtype(dtype)}")
    if array.dtype.kind == "f":
        _require((abs(array) < _LARGEST).all(), f"{name} is not finite, or absurdly large")


@dataclass(frozen=True, eq=False)
class Stage:
    """Pixel probes, trees that compare them, and a vector for each leaf."""

    anchors: Array
    """int16 (probes,): the landmark that each probe follows."""
    offsets: Floats
    """(probes, 2): its offset from that landmark, in the mean shape's frame."""
    nodes: Array
    """int16 (trees, 2**depth - 1, 3): probe a, probe b and a threshold, in heap order.
    From node n, a - b > threshold leads to 2n + 2, and otherwise to 2n + 1."""
    leaves: Array
    """int8 (trees, 2**depth, width): coefficients, and last a factor that scales them."""
    basis: Floats
    """(width, outputs): a vector for each coefficient, and last a constant one."""
    contrast_group: int = 0
    """Contrast is normalised in runs of this many probes; 0 leaves pixels as they are."""

    @property
    def depth(self) -> int:
        return int(self.leaves.shape[1]).bit_length() - 1

    def __post_init__(self) -> None:
        _require_array("anchors", self.anchors, np.int16, None)
        probes = len(self.anchors)
        _require(0 < probes <= MAX_PROBES, f"a stage has {probes} probes, not 1 to {MAX_PROBES}")
        _require_array("offsets", self.offsets, np.float32, probes, 2)
        _require_array("leaves", self.leaves, np.int8, None, None, None)
        trees, leaf_count, width = self.leaves.shape
        _require(
            1 <= self.depth <= MAX_DEPTH and leaf_count == 2**self.depth,
            f"{leaf_count} leaves are not a full tree of depth 1 to {MAX_DEPTH}",
        )
        _require(width and width % LEAF_STEP == 0, f"leaves are not a multiple of {LEAF_STEP} wide")
        _require_array("nodes", self.nodes, np.int16, trees, leaf_count - 1, 3)
        _require_array("basis", self.basis, np.float32, width, None)
        tested = self.nodes[..., :2]
        _require(((tested >= 0) & (tested < probes)).all(), "a node tests a probe that is absent")
        group = self.contrast_group
        _require(
            group == 0 or (group > 0 and group % GROUP_STEP == 0 and probes % group == 0),
            f"{probes} probes cannot form contrast groups of {group}",
        )


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution of bytes. Its sums are scaled, then rounded into 0 to 255, which is a ReLU."""

    weights: Array
    """int8 (outputs, kernel, kernel, inputs), from -MAX_WEIGHT to MAX_WEIGHT."""
    bias: Array
    """int32 (outputs,)."""
    scales: Floats
    stride: int = 1
    padding: int = 0

    def side_after(self, side: int) -> int:
        return int(side + 2 * self.padding - self.weights.shape[1]) // self.stride + 1

    def __post_init__(self) -> None:
        _require_array("weights", self.weights, np.int8, None, None, None, None)
        outputs, kernel, columns, _ = self.weights.shape
        _require_array("bias", self.bias, np.int32, outputs)
        _require_array("scales", self.scales, np.float32, outputs)
        _require(
            self.weights.size
            and 0 < self.stride <= kernel == columns
            and 0 <= self.padding < kernel,
            "a layer has an impossible shape, stride or padding",
        )
        _require(
            self.weights.min() >= -MAX_WEIGHT and self.weights.max() <= MAX_WEIGHT,
            f"a layer has weights beyond {MAX_WEIGHT}",
        )


@dataclass(frozen=True, eq=False)
class Network:
    """From crops, (faces, 1, size, size), to a row for each face.

    A row is the start shape, x and y of each point. There may follow a logit for each point, that
    it can be seen; a logit that the shape is good; and the log of its expected error.
    """

    size: int
    span: float
    """The side of the crop, in box units."""
    layers: tuple[Layer, ...] = ()
    """The first sees the crop times CROP_GAIN, rounded. The last gives its scaled sums."""
    graph: bytes = b""
    """ONNX, which formats 1 and 2 hold instead."""

    def __post_init__(self) -> None:
        _require(
            0 < self.size <= MAX_NETWORK_SIZE and self.size % 16 == 0 and 0 < self.span < 10,
            "the network's crop has an impossible size",
        )
        _require(bool(self.layers) != bool(self.graph), "a network needs layers or a graph")
        side, channels = self.size, 1
        for layer in self.layers:
            outputs, kernel, _, inputs = layer.weights.shape
            if layer is self.layers[-1]:
                is_dense = kernel == side and not layer.padding and len(self.layers) > 1
                _require(is_dense, "the last layer must see all that the one before it gives")
            side = layer.side_after(side)
            fits = inputs == channels and side > 0 and side**2 * outputs <= _LARGEST_MAP
            _require(fits, "a layer does not fit the one before it")
            channels = outputs


@dataclass(frozen=True, eq=False)
class Retries:
    """When and how a model tries again; see engine/retries.py."""

    starts: Floats
    """(starts, 4): the search's moves of the box, each z -> (a + ib) z + (x + iy)."""
    sure: float
    """A first fit that scores this much stands, unless it is odd."""
    odd: float
    """The squared move from a box to the one that its fit suggests, past which the fit is odd."""
    plausible: float
    """A second fit that scores less leads to the search."""
    keep: int
    """How many of the search's best fits are fitted again, `refits` times over."""
    refits: int
    roams: bool = False
    """The object may lie anywhere in its box, so a box always leads straight to the search."""

    def __post_init__(self) -> None:
        _require_array("the search's starts", self.starts, np.float32, None, 4)
        _require(
            0 < self.keep <= len(self.starts) <= MAX_SEARCH_STARTS and 0 <= self.refits <= 8,
            "the search has an impossible number of starts or refits",
        )


@dataclass(frozen=True, eq=False)
class Model(HasScheme):
    card: ModelCard
    mean_shape: Floats
    """(points, 2)."""
    stages: tuple[Stage, ...]
    convention: Convention = Convention.FACEPIN
    reach: float = 0.4
    """How far beyond the box pixels are read, in box sides."""
    network: Network | None = None
    starts: Floats = field(default_factory=lambda: np.array([[1, 0, 0, 0]], np.float32))
    """(starts, 4): each moves the start shape by z -> (a + ib) z + (x + iy)."""
    start_stages: int = 0
    """The starts pass through this many stages apart, and are then merged."""
    confidence_head: Stage | None = None
    """Looks at the final shape; its outputs are features of the score."""
    calibration: Floats = field(
        default_factory=lambda: np.zeros((1, SCORE_FEATURES + 1), np.float32)
    )
    """The score's logit is its features, and then 1, weighted by a row of these.
    A second row is for fits that start from the large network."""
    point_head: Stage | None = None
    """Outputs the logit of each point's score."""
    visibility_weight: float = 0.0
    """That logit also takes this much of the network's logit for the point."""
    pupil_head: Stage | None = None
    """Outputs the way from each eye's centre to its pupil, in the mean shape's frame."""
    large_network: Network | None = None
    """Takes the network's place in retries."""
    retries: Retries | None = None
    tight_box: tuple[float, float, float] | None = None
    """The usual centre and side of the box around a face's points; by default the mean shape's."""

    @property
    def all_stages(self) -> list[Stage]:
        """The stages, and then the heads that the model has."""
        heads = (self.confidence_head, self.point_head, self.pupil_head)
        return [*self.stages, *(head for head in heads if head)]

    @property
    def scheme(self) -> Scheme | None:
        """What the points mean; None for points of the user's own."""
        return SCHEMES.get(self.card.scheme or "")

    def __post_init__(self) -> None:
        points = len(self.card.point_names)
        _require_array("mean shape", self.mean_shape, np.float32, points, 2)
        _require_array("starts", self.starts, np.float32, None, 4)
        _require_array("calibration", self.calibration, np.float32, None, SCORE_FEATURES + 1)
        networks = 1 + bool(self.large_network and self.confidence_head)
        _require(len(self.calibration) >= networks, "the large network has no calibration")
        _require(self.network or not self.large_network, "the large network has no small one")
        _require(self.network or not self.visibility_weight, "visibility needs a network")
        _require(self.confidence_head or not self.retries, "retries need a score")
        _require(self.is_ibug68 or not self.pupil_head, "pupils need iBUG's 68 points")
        numbers = np.array([self.visibility_weight, *(self.tight_box or ())], np.float32)
        _require_array("the tight box or the visibility's weight", numbers, np.float32, None)
        _require(0 < len(self.starts) <= MAX_STARTS, f"there are not 1 to {MAX_STARTS} starts")
        _require(0 <= self.start_stages <= len(self.stages), "starts merge after the last stage")
        _require(0 <= self.reach < 10, f"a reach of {self.reach} is impossible")
        if scheme := self.scheme:
            count = len(scheme.point_names)
            _require(points == count, f"the scheme {scheme.name} has {count} points")
        expected = [(stage, 2 * points) for stage in self.stages]
        expected_of_heads = [
            (self.confidence_head, HEAD_OUTPUTS),
            (self.point_head, points),
            (self.pupil_head, 4),
        ]
        for stage, outputs in [*expected, *expected_of_heads]:
            if stage is not None:
                _require_array("basis", stage.basis, np.float32, None, outputs)
                _require(
                    stage.anchors.min() >= 0 and stage.anchors.max() < points,
                    "a probe follows a landmark that is absent",
                )
