import cv2
import numpy as np
import pytest

from facepin_trainer.labelling.views import find_views

FACE = np.array([(-0.5, -0.4), (0.5, -0.3), (0, 0.5)])


class DotNetworks:
    """Sees a face in a red, a green and a blue dot, which stand for the eyes and all else."""

    def __init__(self, dots):
        self.dots = dots

    def detect(self, image):
        corners = np.array([self.dots.min(axis=0), self.dots.max(axis=0)])
        return [(corners + 5, self.dots[:2]), (corners, self.dots[:2]), (corners - 9999, corners)]

    def mesh(self, crop):
        moments = [cv2.moments(crop[..., channel].astype(float)) for channel in range(3)]
        if not all(each["m00"] for each in moments):
            return None
        red, green, blue = ((m["m10"] / m["m00"], m["m01"] / m["m00"], 0) for m in moments)
        vertices = np.tile(blue, (478, 1))
        vertices[[33, 263]] = red, green
        return vertices


@pytest.mark.parametrize("size", [80, 700])
def test_every_view_of_a_face_reported_twice_maps_back_to_the_image_once(size):
    dots = (FACE + 1) * size
    image = np.zeros((2 * size, 2 * size, 3), np.uint8)
    for dot, colour in zip(dots.astype(int), 255 * np.eye(3), strict=True):
        cv2.circle(image, dot.tolist(), size // 20, colour.tolist(), -1)
    networks = DotNetworks(dots)
    (views,) = find_views(image, networks)
    found = views[:, :, [33, 263, 0], :2].reshape(-1, 3, 2)
    assert len(found) == 8
    assert np.abs(found - dots.astype(int)).max() < 0.2
