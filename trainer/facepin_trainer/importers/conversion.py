"""Code that both importers share: building a stage and a card, and refusing damaged numbers."""

import numpy as np

from facepin.errors import ModelError
from facepin.geometry import Array, Floats
from facepin.model.arrays import MAX_DEPTH, MAX_PROBES, Stage
from facepin.model.card import ModelCard
from facepin.schemes import IBUG68
from facepin_trainer.datasets.points import numbered
from facepin_trainer.shapes import is_ibug68
from facepin_trainer.training.trees.stage import quantise_leaves

# Neither dlib's nor OpenCV's format has a checksum, so a number this large is taken as damage.
_MAX_MAGNITUDE = 1e4
_GREY_RANGE = 256


def checked_floats(values: Array) -> Floats:
    if not (np.abs(values) < _MAX_MAGNITUDE).all():
        raise ModelError("it is damaged: it holds numbers that are not finite, or absurdly large")
    return values.astype(np.float32, copy=False)


def check_depth(depth: int) -> None:
    if not 1 <= depth <= MAX_DEPTH:
        raise ModelError(f"its trees have {depth} levels of splits; facepin runs 1 to {MAX_DEPTH}")


def build_stage(
    anchors: Array, offsets: Floats, pairs: Array, thresholds: Array, leaves: Floats
) -> Stage:
    """Validates a stage's arrays, and converts them to the engine's integer types.

    `anchors` is (pixels,) and `offsets` (pixels, 2). `pairs` is (trees, splits, 2), `thresholds`
    (trees, splits), and `leaves` (trees, leaves, 2 * points).
    """
    if len(anchors) > MAX_PROBES:
        raise ModelError(
            f"a stage reads {len(anchors):,} pixels; facepin runs at most {MAX_PROBES:,}"
        )
    if pairs.min() < 0 or pairs.max() >= len(anchors):
        raise ModelError("it is damaged: a tree tests a pixel that is absent")
    if anchors.min() < 0 or anchors.max() >= leaves.shape[2] // 2:
        raise ModelError("it is damaged: a pixel follows a landmark that is absent")
    nodes = np.dstack([pairs, thresholds.clip(-_GREY_RANGE, _GREY_RANGE)]).astype(np.int16)
    return Stage(anchors.astype(np.int16), offsets, nodes, *quantise_leaves(leaves))


def card_of_unknown_terms(method: str, description: str, mean_shape: Floats) -> ModelCard:
    """The card of an imported model, whose file has no point names, training data or licence."""
    has_ibug68_layout = is_ibug68(mean_shape[None])
    licence = "Unknown: the terms of the original model and of its training data still apply."
    if has_ibug68_layout:
        licence += " Many 68-point models were trained on 300-W, which excludes commercial use."
    return ModelCard(
        method=method,
        description=description,
        point_names=IBUG68.point_names if has_ibug68_layout else numbered(len(mean_shape)),
        mirror_pairs=IBUG68.mirror_pairs if has_ibug68_layout else [],
        scheme=IBUG68.name if has_ibug68_layout else None,
        training_data="Unknown: the imported file does not record it",
        licence=licence,
    )
