"""Labels faces with MediaPipe's mesh, averaged over mirrored, rotated and zoomed views of each."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from facepin.geometry import Array, Pixels
from facepin.imaging.resample import resample
from facepin_trainer.labelling.labels import Label, Labeller, mean_label
from facepin_trainer.labelling.mapping import (
    EYE_CORNERS,
    VERTEX_COUNT,
    Mapping,
    face_size,
    head_frame,
    read_mapping,
)

CROP_SIZE = 192
_MARGIN = 1.5  # The mesh network expects a quarter of the face's size on each side.
_RECENTRING_STEPS = 2
_MIN_SHARE_OF_VIEWS = 0.75  # A face is dropped unless the network sees it in this many views.
# Degrees, zoom, and shift in x and y as a share of the crop. Each is also seen in a mirror.
_JITTERS = [(-6, 1.05, 0.015, 0), (6, 0.95, -0.015, 0), (-2, 0.97, 0, 0.015), (2, 1.03, 0, -0.015)]


class Networks(Protocol):
    def detect(self, image: Pixels) -> list[tuple[Array, Array]]: ...
    def mesh(self, crop: Pixels) -> Array | None: ...


@dataclass(frozen=True)
class Region:
    """The square that the mesh network sees: its centre and side in pixels, and roll in radians."""

    centre: Array
    size: float
    roll: float

    @classmethod
    def around(cls, points: Array, eyes: Array) -> "Region":
        low, high = points.min(axis=0), points.max(axis=0)
        across, down = eyes[1] - eyes[0]
        return cls((low + high) / 2, _MARGIN * (high - low).max(), np.arctan2(down, across))

    def holds_centre_of(self, other: "Region") -> bool:
        return bool(np.linalg.norm(self.centre - other.centre) < self.size / _MARGIN / 2)


def mesh_labeller(
    networks: Networks, max_faces: int | None, is_cropped: bool, max_yaw: float
) -> Labeller:
    """`max_yaw` is in degrees. The other arguments are those of `find_views`."""
    mapping, max_sine = read_mapping(), np.sin(np.radians(max_yaw))

    def label_face(image: Pixels, views: Array) -> Label | None:
        label = label_from_views(image, views, mapping)
        return (
            label if label and abs(head_frame(label.details.meshes[0])[0, 2]) <= max_sine else None
        )

    return lambda images: [
        [label_face(image, views) for views in find_views(image, networks, max_faces, is_cropped)]
        for image in images
    ]


def label_from_views(image: Pixels, views: Array, mapping: Mapping) -> Label | None:
    """Averages one face's views from `find_views`. Returns None if too few of them saw it."""
    # A view counts only together with its mirror image, so that any left-right bias cancels.
    pairs = views[~np.isnan(views).any(axis=(1, 2, 3))]
    if len(pairs) < _MIN_SHARE_OF_VIEWS * len(views):
        return None
    predictions = np.concatenate([mapping.both_guesses(pair) for pair in pairs])
    meshes = pairs.mean(axis=0)
    return mean_label(image, predictions, face_size(meshes[0]), meshes)


def find_views(
    image: Pixels, networks: Networks, max_faces: int | None = None, is_cropped: bool = False
) -> list[Array]:
    """For each face, largest first, its vertices as (jitters, plain and mirrored, 478, 3).

    Vertices are in the image's pixels, and NaN in a view where the network saw no face. Those of
    a mirrored view are numbered as in the mirror. An image that `is_cropped` to one upright face
    needs no detection. It gets half as many views, to save time on the large sets of such crops.
    """
    if is_cropped:
        whole = Region((np.array(image.shape[1::-1]) - 1) / 2, max(image.shape[:2]), 0.0)
        region = _recentre(image, whole, networks)
        return [_jittered_views(image, region, networks, 2)] if region else []
    regions: list[Region] = []
    for corners, eyes in networks.detect(image):
        guess = Region.around(corners, eyes)
        if any(region.holds_centre_of(guess) for region in regions):
            continue
        centred = _recentre(image, guess, networks)
        if centred and not any(region.holds_centre_of(centred) for region in regions):
            regions.append(centred)
    regions.sort(key=lambda region: -region.size)
    return [_jittered_views(image, region, networks) for region in regions[:max_faces]]


def _recentre(image: Pixels, region: Region, networks: Networks) -> Region | None:
    """Fits the region to the mesh that is found in it. Returns None if it shows no face."""
    for _ in range(_RECENTRING_STEPS):
        vertices = mesh_in(image, region, networks, mirrored=False)
        if np.isnan(vertices).any():
            return None
        region = Region.around(vertices[:, :2], vertices[EYE_CORNERS, :2])
    return region


def _jittered_views(
    image: Pixels, region: Region, networks: Networks, count: int | None = None
) -> Array:
    regions = [
        Region(
            region.centre + np.multiply(shift, region.size),
            region.size * zoom,
            region.roll + np.radians(degrees),
        )
        for degrees, zoom, *shift in _JITTERS[:count]
    ]
    return np.array(
        [
            [mesh_in(image, each, networks, mirrored) for mirrored in (False, True)]
            for each in regions
        ]
    )


def mesh_in(image: Pixels, region: Region, networks: Networks, mirrored: bool) -> Array:
    """The mesh of one region, in the image's pixels, or NaN if the network sees no face."""
    step = region.size / CROP_SIZE
    cos, sin = np.cos(region.roll), np.sin(region.roll)
    axes = step * np.array([[cos, -sin], [sin, cos]]) * (-1 if mirrored else 1, 1)
    origin = region.centre - axes.sum(axis=1) * (CROP_SIZE - 1) / 2
    to_crop = cv2.invertAffineTransform(np.column_stack([axes, origin]))
    # A black border would pull the jaw of a tightly cropped face inwards.
    vertices = networks.mesh(resample(image, to_crop, CROP_SIZE, cv2.BORDER_REPLICATE))
    if vertices is None:
        return np.full((VERTEX_COUNT, 3), np.nan)
    return np.column_stack([vertices[:, :2] @ axes.T + origin, vertices[:, 2] * step])
