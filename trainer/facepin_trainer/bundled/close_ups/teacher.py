"""Labels real covers. No open data marks them, so a teacher with a pretrained backbone does.

The teacher is a logistic regression on DINOv2's features at each eye and at the mouth. It learns
from our synthetic covers, and the backbone's pretraining carries that over to real hands, phones
and sunglasses, which a tiny network could not do by itself.
"""

from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from facepin.geometry import Array, Floats, as_complex, as_matrix, sigmoid, tight_box
from facepin.imaging.resample import resample
from facepin.io.atomic import replacing
from facepin_trainer.bundled.close_ups.corpus import PARTS, part_means, parts_hidden
from facepin_trainer.bundled.close_ups.photos import read_photos
from facepin_trainer.bundled.dinov2 import PATCH, Backbone
from facepin_trainer.training.logistic import fit_logistic

_GRID, _BLOCKS, _SPAN = 7, 9, 0.95  # A view has so many patches across so many face sides.
_BATCH, _CHUNK = 16, 512
_MAX_YAW = 60  # Beyond this, parts are hidden by the head itself, which would confuse the teacher.
_RIDGE = 150.0


def label_covers(
    photos: Path, variants: Path, backbone: Path, count: int, cache: Path, out: Path
) -> None:
    """Writes (photos, 3): the probability that each eye and the mouth is covered.

    The teacher learns from `count` variants, and is asked about the `count` most doubtful photos.
    The others count as bare.
    """
    real, altered = read_photos(photos), read_photos(variants)
    model, doubt = Backbone(backbone, _GRID, _BLOCKS), _doubt(real)
    asked = np.argsort(-doubt)[:count]
    # A third of the examples may come from any photo, or the teacher would take every difficult
    # face for a covered one.
    rng, sources = np.random.default_rng(0), altered["photo"]
    is_plain = ~np.isin(sources, asked) | (rng.random(len(sources)) < 0.33)
    is_wanted = altered["hidden"].any(axis=1) | (rng.random(len(sources)) < 0.3)
    examples = np.flatnonzero(is_plain & is_wanted & (abs(altered["yaw"]) < _MAX_YAW))
    examples = np.sort(rng.permutation(examples)[:count])
    known = _features(model, altered, examples, cache / f"variants-{variants.parent.name}-{count}")
    unknown = _features(model, real, asked, cache / f"photos-{photos.parent.name}-{count}")

    labels = parts_hidden(altered["hidden"][examples])
    # Where the cascade sees a real cover under no synthetic one, the label is not known.
    is_sure = (labels > 0) | (part_means(altered["point_scores"][examples]) > 0.35)
    covers = np.zeros((len(real), len(PARTS)), np.float32)
    for parts in ([0, 1], [2]):
        rows = known[:, parts][is_sure[:, parts]].astype(np.float32)
        mean, deviation = rows.mean(axis=0), rows.std(axis=0) + 1e-6
        weights = fit_logistic(
            (rows - mean) / deviation, labels[:, parts][is_sure[:, parts]], _RIDGE
        )
        logits = (unknown[:, parts] - mean) / deviation @ weights[:-1] + weights[-1]
        covers[asked[:, None], parts] = sigmoid(logits)
    np.save(out, covers)


def _doubt(photos: Array) -> Array:
    """Ranks photos by how unsure the cascade and the mesh are about an eye or the mouth."""
    is_turned = abs(photos["yaw"]) > 30  # The far eye of a turned face scores low anyway.
    eye, other, mouth = part_means(photos["point_scores"]).T
    eyes = np.where(is_turned, np.maximum(eye, other), np.minimum(eye, other))
    spread = np.nan_to_num(photos["spread"].mean(axis=1), nan=0.05)
    ranks = [np.argsort(np.argsort(each)) for each in (-eyes, -mouth, spread)]
    return np.asarray(np.max(ranks, axis=0) * (abs(photos["yaw"]) < _MAX_YAW))


def _features(model: Backbone, records: Array, indices: Array, cache: Path) -> Array:
    """`part_features` of those records. They are saved in chunks, so that a run can resume."""
    chunks = []
    for first in tqdm(range(0, len(indices), _CHUNK), "teacher"):
        if not (path := cache.with_name(f"{cache.name}-{first}.npy")).exists():
            chunk = records[indices[first : first + _CHUNK]]
            with replacing(path) as draft:
                np.save(draft, part_features(model, chunk["pixels"], chunk["landmarks"]))
        chunks.append(np.load(path))
    return np.concatenate(chunks)


def part_features(model: Backbone, pictures: Array, landmarks: Floats) -> Array:
    """(faces, parts, features): the class token, and the mean of the tokens under each part."""
    size, points, found = _GRID * PATCH, as_complex(landmarks), []
    down = points[:, 48:60].mean(axis=1) - points[:, 36:48].mean(axis=1)
    factors = 1j * abs(down) / down * size / (_SPAN * tight_box(points)[1])
    shifts = (size - 1) / 2 * (1 + 1j) - factors * (points[:, 36:48].mean(axis=1) + 0.55 * down)
    # Each point takes from the tokens around it, as in bilinear interpolation.
    cells = (factors[:, None] * points + shifts[:, None] + 0.5 + 0.5j) / PATCH - 0.5 - 0.5j
    across, along = (
        (1 - abs(axis.clip(0, _GRID - 1)[..., None] - np.arange(_GRID))).clip(0)
        for axis in (cells.real, cells.imag)
    )
    shares = part_means(np.einsum("npy,npx->nyxp", along, across))
    for first in range(0, len(pictures), _BATCH):
        batch = range(first, min(first + _BATCH, len(pictures)))
        views = [
            resample(pictures[at], as_matrix(factors[at], shifts[at]), size, cv2.BORDER_REPLICATE)
            for at in batch
        ]
        # Stretching the contrast keeps a dim face from looking featureless, as a cover does.
        stretched = np.array([cv2.normalize(view, view, 0, 255, cv2.NORM_MINMAX) for view in views])
        whole, patches = model.tokens(np.repeat(stretched[..., None], 3, axis=3))
        local = np.einsum("nyxp,nyxf->npf", shares[batch], patches)
        found.append(np.dstack([local, np.repeat(whole[:, None], len(PARTS), axis=1)]))
    return np.concatenate(found).astype(np.float16)
