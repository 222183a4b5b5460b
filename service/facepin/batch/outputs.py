"""Names and builds the files that are written for each image: .pts labels, drawings and crops."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from facepin.aligner import Aligner
from facepin.derived import require_ibug68
from facepin.derived.crops import Framing
from facepin.drawing import draw_faces
from facepin.errors import OptionError
from facepin.imaging.encode import FORMATS, encode_image, format_of
from facepin.io.atomic import write_atomically
from facepin.io.paths import IMAGE_SUFFIXES, absolute, printable
from facepin.io.pts import format_pts, pts_name
from facepin.pipeline.pipeline import Located

_CROP = re.compile(r"(.+)\.face[1-9]\d*\.png", re.DOTALL)
_DRAWING = re.compile(r"(.+)\.landmarks\.jpg", re.DOTALL)
_ONE_OF_SEVERAL_PTS = re.compile(r"(.+)_[1-9]\d*\.pts", re.DOTALL)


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
    """Writes each image's files, and never replaces an input or another image's file."""

    def __init__(
        self, images: Iterable[Path], aligner: Aligner, wanted: Destinations, overwrite: bool
    ) -> None:
        self._aligner, self._wanted, self._overwrite = aligner, wanted, overwrite
        if wanted.crops:
            require_ibug68(aligner, "a crop")
        is_wanted = wanted.pts or wanted.crops or wanted.drawings
        self._stems = mirrored_stems(images) if is_wanted else {}
        self._one_drawing = bool(wanted.drawings and wanted.drawings.suffix.lower() in FORMATS)
        if self._one_drawing and len(self._stems) > 1:
            raise OptionError(f"--draw {wanted.drawings}: for several images, name a folder")
        self._owners: dict[Path, Path | None] = {image.resolve(): None for image in self._stems}
        self._listing = cache(_Listing)
        self._existing = {image: found for image in self._stems if (found := self._find(image))}
        for image, paths in self._existing.items():
            for path in paths:
                self._claim(image, path)

    def existing(self, image: Path) -> list[Path]:
        """The image's files that were there before this run."""
        return self._existing.get(image, [])

    def is_complete(self, image: Path, faces: int | None) -> bool:
        """Whether the files of `faces` faces all exist. With None, the .pts files are counted."""
        wanted, existing = self._wanted, self.existing(image)
        if faces is None:
            faces = sum(path.suffix == ".pts" for path in existing)
            if not faces:
                return False
        needed = [self._drawing(image)] if wanted.drawings else []
        for face in range(faces):
            if wanted.pts:
                needed.append(wanted.pts / pts_name(self._stems[image], face, faces))
            if wanted.crops:
                needed.append(wanted.crops / crop_name(self._stems[image], face))
        return set(needed) <= set(existing)

    def make(self, image: Path, located: Located) -> dict[Path, bytes]:
        """Build the contents of the image's files, by path, without writing them."""
        wanted, fits, files = self._wanted, located.fits, {}
        if wanted.drawings:
            path = self._drawing(image)
            drawn = draw_faces(located.pixels, fits.faces(), scheme=self._aligner.card.scheme)
            files[path] = encode_image(drawn, format_of(path))
        if wanted.crops:
            crops = cut_crops(located, wanted.framing, str(wanted.crops / self._stems[image]))
            files |= {Path(name): content for name, content in crops}
        for face, points in enumerate(fits.landmarks) if wanted.pts else ():
            assert wanted.pts
            path = wanted.pts / pts_name(self._stems[image], face, len(fits.landmarks))
            if len(fits.landmarks) > 1 and self._labels_another(image, path):
                raise OptionError(f"{printable(path)} would be taken for another image's labels")
            files[path] = format_pts(points).encode()
        return files

    def check(self, image: Path, files: Mapping[Path, bytes]) -> None:
        """Raise an error if saving `files` would change or remove a file without permission."""
        for path in [*files, *self.existing(image)]:
            self._claim(image, path)
            if not self._overwrite and path.exists() and path.read_bytes() != files.get(path):
                raise OptionError(
                    f"{printable(path)} exists already, and is not what this run makes: give "
                    "--overwrite to replace it"
                )

    def save(self, image: Path, files: Mapping[Path, bytes]) -> None:
        """Write the files, and remove those of faces that the image no longer has."""
        self.check(image, files)
        # The first face's file is written last, so if it exists then all the others do too.
        for path, content in reversed(list(files.items())):
            if self._overwrite or not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, content)
        for path in self.existing(image):
            if path not in files:
                path.unlink(missing_ok=True)

    def _claim(self, image: Path, path: Path) -> None:
        if self._owners.setdefault(path.resolve(), image) != image:
            raise OptionError(f"{printable(path)} is an input, or belongs to another image")

    def _drawing(self, image: Path) -> Path:
        assert self._wanted.drawings
        name = "" if self._one_drawing else f"{self._stems[image]}.landmarks.jpg"
        return self._wanted.drawings / name

    def _find(self, image: Path) -> list[Path]:
        wanted, stem = self._wanted, self._stems[image]
        found = [self._drawing(image)] if wanted.drawings else []
        if wanted.crops:
            path = wanted.crops / stem
            found += self._listing(path.parent).crops.get(path.name, [])
        if wanted.pts:
            path = wanted.pts / stem
            several = self._listing(path.parent).several_pts.get(path.name, [])
            several = [each for each in several if not self._labels_another(image, each)]
            found += [wanted.pts / f"{stem}.pts", *(several if len(several) > 1 else ())]
        return [path for path in found if path.exists()]

    def _labels_another(self, image: Path, pts: Path) -> bool:
        """photo_1.pts may be the first face of photo.jpg, or the only one of photo_1.jpg."""
        return any(pts.stem in self._listing(each.parent).image_stems for each in (image, pts))


class _Listing:
    """Indexes a folder's crops and numbered .pts files by the stem of their image."""

    def __init__(self, folder: Path) -> None:
        self.crops: dict[str, list[Path]] = {}
        self.several_pts: dict[str, list[Path]] = {}
        self.image_stems = set()
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            if path.suffix.lower() in IMAGE_SUFFIXES:
                self.image_stems.add(path.stem)
            for pattern, by_stem in ((_CROP, self.crops), (_ONE_OF_SEVERAL_PTS, self.several_pts)):
                if match := pattern.fullmatch(path.name):
                    by_stem.setdefault(match[1], []).append(path)


def mirrored_stems(images: Iterable[Path], top: Path | None = None) -> dict[Path, str]:
    """Name each image's outputs by its path relative to `top`, or to the images' common folder.

    The suffix is dropped, unless two images would then have the same name.
    """
    whole = {image: Path(absolute(image)) for image in images}
    common = absolute(top) if top else os.path.commonpath([path.parent for path in whole.values()])
    below = {image: path.relative_to(common) for image, path in whole.items()}
    uses = Counter(path.parent / path.stem for path in below.values())
    return {
        image: (stem if uses[stem := path.parent / path.stem] == 1 else path).as_posix()
        for image, path in below.items()
    }
