"""Writes a corpus from labelled folders. A run resumes if its inputs are unchanged."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap
from tqdm import tqdm

from facepin.errors import OptionError
from facepin.geometry import Array, as_complex
from facepin.imaging import find_images, read_image
from facepin.io.atomic import write_atomically
from facepin.threads import map_in_order
from facepin_trainer.augment.corpus import FILE_NAME, RECORD, SIDE, photo_key
from facepin_trainer.bundled.hashing import content_hash, hash_of
from facepin_trainer.bundled.synthesis.occluders import Occluders, Wig
from facepin_trainer.bundled.synthesis.turning import triangulate
from facepin_trainer.bundled.synthesis.variants import Variants
from facepin_trainer.labelling.labels import DETAILS_SUFFIX, Details
from facepin_trainer.labelling.mapping import FITTED_MAPPING

_MESHES_IN_A_MEAN, _PHOTOS_TO_TRY_FOR_WIGS = 200, 6000


def synthesise(
    labelled: Sequence[Path],
    scenes: Sequence[Path],
    hands: Sequence[Path],
    out: Path,
    variants: int,
) -> int:
    """Writes a corpus of `variants` pictures for each photo, and returns their number.

    `labelled` are folders from `label --details --max-faces 1`. `scenes` and `hands` are images
    or folders of them, for backgrounds and occluders.
    """
    photos = [photo for photo in find_images(labelled) if _details_file(photo).exists()]
    scenes, hands = find_images(scenes), find_images(hands)
    if not photos:
        raise OptionError("no photo has details: label them with --details --max-faces 1")
    if not scenes or not hands:
        raise OptionError("--scenes and --hands must each hold at least one image")
    keys = np.repeat([photo_key(photo.name) for photo in photos], variants)
    groups = photos, map(_details_file, photos), scenes, hands, [FITTED_MAPPING]
    records = _open_corpus(out, keys, hash_of([[*map(content_hash, files)] for files in groups]))

    meshes = [Details.read(_details_file(photo)).meshes for photo in photos[:_MESHES_IN_A_MEAN]]
    plain = np.array([pair[0] for pair in meshes if pair.size])
    triangles = triangulate(plain) if len(plain) else np.empty((0, 3), np.int64)
    maker = Variants(Occluders(SIDE, scenes, hands, _wigs(photos)), triangles)

    def make(index: int) -> None:
        rows, photo = np.asarray(records)[index * variants :][:variants], photos[index]
        if not rows["done"].all():
            rng = np.random.default_rng([0, index])
            maker.fill(rows, read_image(photo).pixels, Details.read(_details_file(photo)), rng)
            rows["photo"], rows["done"] = keys[index * variants], True

    list(tqdm(map_in_order(make, range(len(photos))), total=len(photos), disable=None))
    records.flush()
    return len(records)


def _details_file(photo: Path) -> Path:
    return photo.with_suffix(DETAILS_SUFFIX)


def _open_corpus(folder: Path, keys: Array, inputs_hash: str) -> "np.memmap":
    """Creates or reopens a corpus. Records that were made from other inputs are marked undone."""
    folder.mkdir(parents=True, exist_ok=True)
    path, stamp = folder / FILE_NAME, folder / "inputs.sha256"
    records = open_memmap(path, "r+" if path.exists() else "w+", RECORD, keys.shape)
    is_alike = records.dtype == RECORD and len(records) == len(keys)
    if not is_alike or (records["done"] & (records["photo"] != keys)).any():
        raise OptionError(f"{folder} holds other photos or variants: choose a new folder")
    if not stamp.exists() or stamp.read_text() != inputs_hash:
        records["done"] = False
        records.flush()
        write_atomically(stamp, inputs_hash.encode())
    return records


def _wigs(photos: Sequence[Path]) -> list[Wig]:
    """Takes hair from the photos in which it covers the brows, or one side of the face."""
    wigs = []
    for photo in photos[:: 1 + len(photos) // _PHOTOS_TO_TRY_FOR_WIGS]:
        details = Details.read(_details_file(photo))
        runs = [details.covered[run].min() for run in (slice(4), slice(13, 17), slice(18, 26))]
        if details.hair.size and details.hair.mean() > 25 and (np.array(runs) > 0.4).any():
            points = as_complex(details.points[:68, :2])
            wigs.append(Wig(read_image(photo).pixels, details.hair, points))
    return wigs
