"""Names and builds the files that are written for each image: .pts labels, drawings and crops."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from facepin.aligner import Aligner
from facepin.derived import require_ibug68
from facepin.derived.crops import Framing
from facepin.drawing import draw_faces
from facepin.errors import OptionError
from facepin.imaging.encode import FORMATS, encode_image, format_of
from facepin.io.paths import IMAGE_SUFFIXES, absolute, printable
from facepin.io.pts import format_pts, pts_name
from facepin.pipeline.pipeline import Located

_CROP = re.compile(r"(.+)\.face[1-9]\d*\.png", re.DOTALL)
_DRAWING = re.compile(r"(.+)\.landmarks\.jpg", re.DOTALL)
_ONE_OF_SEVERAL_PTS = re.compile(r"(.+)_[1-9]\d*\.pts", re.DOTALL)
_IMAGE = re.compile(rf"(.+)(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})", re.DOTALL | re.I)


def crop_name(stem: str, face: int) -> str:
    return f"{stem}.face{face + 1}.png"


def cut_crops(located: Located, framing: Framing, stem: str) -> Iterator[tuple[str, bytes]]:
    """Yield each face's crop as (path, PNG bytes), and add a `crop` field to the face's result."""
    for index, (face, crop) in enumerate(
        zip(located.result["faces"], located.crops(framing), strict=True)
    ):
        face["crop"] = {"file": printable(crop_name(stem, index)), "matrix": crop.matrix}
        yield crop_name(stem, index), encode_image(crop.image, "png")


@dataclass(frozen=True, slots=True)
class Destinations:
    """The output folder for each kind of file, or None. For one image, `drawings` may be a file."""

    pts: Path | None = None
    drawings: Path | None = None
    crops: Path | None = None
    framing: Framing = Framing()  # noqa: RUF009

    def has_made(self, image: Path) -> bool:
        """Whether `image` is a crop or drawing from an earlier run, and so is not an input."""
        return any(
            folder
            and pattern.fullmatch(image.name)
            and Path(absolute(image)).is_relative_to(absolute(folder))
            for folder, pattern in ((self.crops, _CROP), (self.drawings, _DRAWING))
        )


class ImageOutputs:
    """Names and builds each image's files, in folders that mirror those of the images."""

    def __init__(self, images: Iterable[Path], aligner: Aligner, wanted: Destinations) -> None:
        self._aligner, self._wanted = aligner, wanted
        if wanted.crops:
            require_ibug68(aligner, "a crop")
        is_wanted = wanted.pts or wanted.crops or wanted.drawings
        self._stems = mirrored_stems(images) if is_wanted else {}
        self._one_drawing = bool(wanted.drawings and wanted.drawings.suffix.lower() in FORMATS)
        if self._one_drawing and len(self._stems) > 1:
            raise OptionError(f"--draw {wanted.drawings}: for several images, name a folder")
        self._listing = cache(_by_stem)
        self.existing = {image: found for image in self._stems if (found := self._find(image))}
        """Each image's files that were there before this run."""

    def paths(self, image: Path, faces: int) -> list[Path]:
        """List the image's files: its drawing, then its crops, then its labels."""
        wanted, stem = self._wanted, self._stems.get(image, "")
        drawing = "" if self._one_drawing else f"{stem}.landmarks.jpg"
        return [
            *([wanted.drawings / drawing] if wanted.drawings else []),
            *(wanted.crops / crop_name(stem, face) for face in range(faces) if wanted.crops),
            *(wanted.pts / pts_name(stem, face, faces) for face in range(faces) if wanted.pts),
        ]

    def make(self, image: Path, located: Located) -> dict[Path, bytes]:
        """Build the contents of the image's files, by path, without writing them."""
        wanted, fits, contents = self._wanted, located.fits, []
        paths = self.paths(image, len(fits.landmarks))
        if wanted.drawings:
            drawn = draw_faces(located.pixels, fits.faces(), scheme=self._aligner.card.scheme)
            contents.append(encode_image(drawn, format_of(paths[0])))
        if wanted.crops:
            stem = str(wanted.crops / self._stems[image])
            contents += [png for _, png in cut_crops(located, wanted.framing, stem)]
        if wanted.pts:
            for path in paths[len(contents) :] if len(fits.landmarks) > 1 else ():
                if self._labels_another(image, path):
                    raise OptionError(
                        f"{printable(path)} would be taken for another image's labels"
                    )
            contents += [format_pts(points).encode() for points in fits.landmarks]
        return dict(zip(paths, contents, strict=True))

    def _find(self, image: Path) -> list[Path]:
        wanted, stem, found = self._wanted, self._stems[image], self.paths(image, 1)
        if wanted.crops:
            path = wanted.crops / stem
            found += self._listing(path.parent, _CROP).get(path.name, [])
        if wanted.pts:
            path = wanted.pts / stem
            several = self._listing(path.parent, _ONE_OF_SEVERAL_PTS).get(path.name, [])
            several = [each for each in several if not self._labels_another(image, each)]
            found += several if len(several) > 1 else []
        return [path for path in dict.fromkeys(found) if path.exists()]

    def _labels_another(self, image: Path, pts: Path) -> bool:
        """photo_1.pts may be the first face of photo.jpg, or the only one of photo_1.jpg."""
        return any(pts.stem in self._listing(each.parent, _IMAGE) for each in (image, pts))


def _by_stem(folder: Path, pattern: re.Pattern[str]) -> dict[str, list[Path]]:
    """Group the files whose names match `pattern` by its first group, which is an image's stem."""
    groups: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if match := pattern.fullmatch(path.name):
            groups.setdefault(match[1], []).append(path)
    return groups


def mirrored_stems(images: Iterable[Path], top: Path | None = None) -> dict[Path, str]:
    """Name each image's outputs by its path relative to `top`, or to the images' common folder.

    The suffix is dropped, unless two images would then have the same name.
    """
    whole = {image: Path(absolute(image)) for image in images}
    common = absolute(top) if top else os.path.commonpath([path.parent for path in whole.values()])
    below = {image: path.relative_to(common) for image, path in whole.items()}
    # Whole names are counted too, because the stem of a.jpg.png is the whole name of a.jpg.
    uses = Counter(name for path in below.values() for name in {path, path.parent / path.stem})
    return {
        image: (stem if uses[stem := path.parent / path.stem] == 1 else path).as_posix()
        for image, path in below.items()
    }
