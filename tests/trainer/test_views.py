import cv2
import numpy as np
import pytest

from facepin_trainer.augment.augmenter import Augmenter
from facepin_trainer.augment.crop_cache import box_frames, load_cache
from facepin_trainer.datasets import Dataset, Sample
from facepin_trainer.settings import NO_AUGMENTATION, Settings

SPOTS = np.array([[70, 70], [170, 70], [120, 120], [90, 175], [150, 175]])
MIRROR_ORDER = np.array([1, 0, 2, 4, 3])
GREYS = np.array([250, 200, 150, 100, 50])


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Each point is the centre of a disc with a grey of its own; the last image lacks point 0."""
    folder, rng, samples = tmp_path_factory.mktemp("discs"), np.random.default_rng(0), []
    for index in range(12):
        image, points = np.zeros((240, 240), np.uint8), SPOTS + rng.integers(-8, 9, SPOTS.shape)
        for point, grey in zip(points, GREYS, strict=True):
            cv2.circle(image, point.tolist(), 3, int(grey), -1)
        cv2.imwrite(str(folder / f"{index}.png"), image)
        samples.append(Sample(folder / f"{index}.png", np.float32(points)))
    samples[-1].points[0] = np.nan
    dataset = Dataset(samples, list("abcde"))
    return load_cache(dataset, box_frames(dataset), 112, with_low_quality=False)


def greys_at(views, points):
    return views.image[np.rint(points.imag).astype(int), np.rint(points.real).astype(int), 0]


def test_labels_follow_the_pixels_through_warps_turns_and_mirroring(cache):
    settings = Settings(**NO_AUGMENTATION | {"rotation": 30, "deformation": 1.5})
    augmenter, rng = Augmenter(cache, MIRROR_ORDER, settings), np.random.default_rng(0)
    images, mirror = augmenter.schedule(rng, 48)
    views = augmenter.draw(rng, images, mirror)

    present = ~np.isnan(views.points)
    expected = np.where(mirror[:, None], GREYS[MIRROR_ORDER], GREYS)
    assert np.array_equal(greys_at(views, views.points[present]), expected[present])
    assert set(expected[~present]) == {GREYS[0]}
    assert (np.bincount(images) == 4).all() and mirror.sum() == 24


def test_points_marked_as_covered_are_those_that_are_hidden(cache):
    augmenter = Augmenter(cache, None, Settings(**NO_AUGMENTATION | {"occlusion": 1}))
    rng = np.random.default_rng(0)
    views = augmenter.draw(rng, np.arange(88) % 11, np.zeros(88, bool))
    assert views.hidden.sum() > 20
    assert ((greys_at(views, views.points) != GREYS) == views.hidden).mean() > 0.97


def test_a_box_from_the_points_takes_in_a_missing_one(cache):
    assert abs(cache.shapes[-1, 1] - cache.shapes[:-1, 1].mean()) < 0.15
