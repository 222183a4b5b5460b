"""Makes several pictures from one labelled photo: unaltered, and with yaw, blinks or occlusion."""

import cv2
import numpy as np

from facepin.geometry import Array, Pixels, as_complex
from facepin.imaging.resample import resample
from facepin_trainer.augment.augmenter import Rng
from facepin_trainer.augment.corpus import FACE_SIDE, MIDDLE, SIDE
from facepin_trainer.bundled.synthesis.occluders import Occluders
from facepin_trainer.bundled.synthesis.turning import (
    build_head,
    draw_head,
    fill_lips,
    in_head_frame,
    of_the_skin,
    shut_eyes,
    turned,
)
from facepin_trainer.labelling.labels import Details
from facepin_trainer.labelling.mapping import (
    EYE_CORNERS,
    PUPILS,
    face_size,
    head_frame,
    read_mapping,
)
from facepin_trainer.labelling.visibility import turned_away

# The share of the altered pictures that get each effect.
_BLINKING, _FULL_LIPS, _NO_FACE, _SMALL = 0.16, 0.45, 0.04, 0.15
# "in place" keeps the pose. Without it, a network would learn that only turned heads are occluded.
_KINDS = "profile", "turned", "in place"
_COVERED: dict[str | None, float] = {"profile": 0.3, "turned": 0.45}  # The share that is occluded.


class Variants:
    def __init__(self, occluders: Occluders, triangles: Array) -> None:
        self._occluders, self._triangles, self._mapping = occluders, triangles, read_mapping()

    def fill(self, records: Array, photo: Pixels, details: Details, rng: Rng) -> None:
        """Fills the first record with the unaltered face, and the rest with each of `_KINDS`."""
        for index, record in enumerate(records):
            kind = _KINDS[(index - 1) % len(_KINDS)] if index and details.meshes.size else None
            if kind:
                picture, points, across = self._redraw(photo, details, rng, kind)
            else:
                picture, points = self._frame(photo, details.points, rng)
                across = points[45] - points[36]
                across /= np.linalg.norm(across)
            covered = details.covered
            share = 0 if index == 0 else _COVERED.get(kind, 0.8)
            for _ in range(int(rng.random() < share) * (1 + int(rng.random() < 0.2))):
                hidden = self._occluders.cover(rng, picture, as_complex(points[:68, :2]))
                covered = np.where(hidden > 0, np.fmax(covered, hidden), covered)
            if index and rng.random() < _NO_FACE:
                picture, covered = self._occluders.scene(rng), np.ones(68)
            if index and rng.random() < _SMALL:
                small = (int(SIDE * rng.uniform(0.2, 0.55)),) * 2
                picture = cv2.resize(picture, small, interpolation=cv2.INTER_AREA)
                picture = cv2.resize(picture, (SIDE, SIDE))
            record["is_real"], record["yaw"] = index == 0, np.degrees(np.arcsin(abs(across[2])))
            record["points"], record["pixels"] = points, picture.clip(0, 255).round()
            record["covered"], record["turned_away"] = covered, turned_away(across)

    def _frame(self, photo: Pixels, points: Array, rng: Rng) -> tuple[Array, Array]:
        """Crops the photo around the face, and returns that picture and the points in it."""
        scale, shift = _framing(points)
        matrix = np.column_stack([scale * np.eye(2), shift[:2]])
        border = (cv2.BORDER_REFLECT, cv2.BORDER_REPLICATE)[rng.integers(2)]
        picture = resample(photo, matrix, SIDE, border).astype(np.float32)
        # Vary what lies beyond the photo, or a network would find the jaw by a close crop's edge.
        if rng.random() < 0.5:
            inside = cv2.warpAffine(np.ones(photo.shape, np.float32), matrix, (SIDE, SIDE))
            picture += (self._occluders.scene(rng) - picture) * (1 - cv2.blur(inside, (5, 5)))
        return picture, points * scale + shift

    def _redraw(
        self, photo: Pixels, details: Details, rng: Rng, kind: str
    ) -> tuple[Array, Array, Array]:
        """Renders the face from its mesh. Returns the picture, its points and the head's x axis."""
        mesh = details.meshes[0]
        frame, head = head_frame(mesh), build_head(mesh, rng)
        meshes = in_head_frame(details.meshes, mesh)
        if rng.random() < _BLINKING:
            shut_eyes(head.vertices)
            shut_eyes(meshes)
            meshes[:, PUPILS] = np.nan
        if rng.random() < _FULL_LIPS:
            fill_lips(head, meshes, rng)
        # Turn the head further the way that it faces, since the photo shows more of the near side.
        yaw = np.degrees(np.arcsin(frame[0, 2]))
        further = rng.uniform(42, 92) - abs(yaw) if kind == "profile" else rng.uniform(-3, 22)
        nod = np.clip(rng.normal(0, 14), -35, 35)
        if kind != "in place":
            frame = turned(frame, -np.copysign(1, yaw) * further, nod)
        frame = frame * face_size(mesh)
        points = self._mapping.both_guesses(np.nan_to_num(meshes) @ frame).mean(axis=0)
        points[68:] += 0 * meshes[0, PUPILS]  # This makes the pupils NaN if the eyes were shut.
        scale, shift = _framing(points)
        if scale < 0.7:  # The renderer has no anti-aliasing, so blur a photo that will shrink.
            photo = cv2.GaussianBlur(photo, (0, 0), 0.4 / scale).astype(np.uint8)
        placed = head.vertices @ frame * scale + shift
        if kind == "in place":
            in_photo = points + mesh[EYE_CORNERS].mean(axis=0)
            behind = self._frame(photo, in_photo, rng)[0] * head.texture[EYE_CORNERS[0], 2]
            triangles = of_the_skin(self._triangles)
        else:
            behind, triangles = self._occluders.scene(rng) * rng.uniform(0.4, 1.1), self._triangles
        grey, opacity = draw_head(photo, head, placed, triangles, SIDE)
        picture = behind + (grey - behind) * opacity
        return picture, points * scale + shift, frame[0] / face_size(mesh)


def _framing(points: Array) -> tuple[float, Array]:
    """The scale and shift that bring a face's points to the middle of a picture."""
    low, high = points[:68].min(axis=0), points[:68].max(axis=0)
    scale = float(FACE_SIDE / np.sqrt((high - low)[:2].prod()))
    return scale, (MIDDLE, MIDDLE, 0) - scale * (low + high) / 2
