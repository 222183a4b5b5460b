"""Making a corpus from labelled folders. An interrupted run goes on where it stopped."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap
from tqdm import tqdm

from facepin.errors import OptionError
from facepin.geometry import as_complex
from facepin.imaging import find_images, read_image
from facepin.threads import map_in_order
from facepin_trainer.augment.corpus import FILE_NAME, RECORD, SIDE, photo_key
from facepin_trainer.bundled.synthesis.occluders import Occluders, Wig
from facepin_trainer.bundled.synthesis.turning import triangulate
from facepin_trainer.bundled.synthesis.variants import Variants
from facepin_trainer.labelling.details import SUFFIX, Details

_MESHES_IN_A_MEAN, _PHOTOS_TO_TRY_FOR_WIGS = 200, 6000


def synthesise(
    labelled: Sequence[Path],
    scenes: Sequence[Path],
    hands: Sequence[Path],
    out: Path,
    variants: int,
    seed: int = 0,
) -> int:
    """Writes a corpus of `variants` pictures for each photo, and returns their number.

    `labelled` are folders from `label --details --max-faces 1`. `scenes` and `hands` are images
    or folders of them, for backgrounds and occluders.
    """
    photos = [photo for photo in find_images(labelled) if photo.with_suffix(SUFFIX).exists()]
    scenes, hands = list(find_images(scenes)), list(find_images(hands))
    if not photos:
        raise OptionError("no photo has details: label them with --details --max-faces 1")
    if not scenes or not hands:
        raise OptionError("--scenes and --hands must each hold at least one image")
    keys = np.repeat([photo_key(photo.name) for photo in photos], variants)
    out.mkdir(parents=True, exist_ok=True)
    path = out / FILE_NAME
    records = (
        open_memmap(path, "r+") if path.exists() else open_memmap(path, "w+", RECORD, keys.shape)
    )
    is_alike = records.dtype == RECORD and len(records) == len(keys)
    if not is_alike or (records["done"] & (records["photo"] != keys)).any():
        raise OptionError(f"{out} holds a corpus of other photos or variants: choose a new folder")

    meshes = [
        Details.read(photo.with_suffix(SUFFIX)).meshes for photo in photos[:_MESHES_IN_A_MEAN]
    ]
    plain = np.array([pair[0] for pair in meshes if pair.size])
    triangles = triangulate(plain) if len(plain) else np.empty((0, 3), np.int64)
    maker = Variants(Occluders(SIDE, scenes, hands, _wigs(photos)), triangles)

    def make(index: int) -> None:
        rows, photo = np.asarray(records)[index * variants :][:variants], photos[index]
        if not rows["done"].all():
            details, rng = (
                Details.read(photo.with_suffix(SUFFIX)),
                np.random.default_rng([seed, index]),
            )
            maker.fill(rows, read_image(photo).pixels, details, rng)
            rows["photo"], rows["done"] = keys[index * variants], True

    for _ in tqdm(
        map_in_order(make, range(len(photos))), total=len(photos), unit="photo", disable=None
    ):
        pass
    records.flush()
    return len(records)


def _wigs(photos: Sequence[Path]) -> list[Wig]:
    """From photos with hair all along the brows or down a side of the face."""
    wigs = []
    for photo in photos[:: 1 + len(photos) // _PHOTOS_TO_TRY_FOR_WIGS]:
        details = Details.read(photo.with_suffix(SUFFIX))
        runs = [details.covered[run].min() for run in (slice(4), slice(13, 17), slice(18, 26))]
        if details.hair.size and details.hair.mean() > 25 and (np.array(runs) > 0.4).any():
            points = as_complex(details.points[:68, :2])
            wigs.append(Wig(read_image(photo).pixels, details.hair, points))
    return wigs
