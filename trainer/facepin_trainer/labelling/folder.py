"""Labels images into a folder that the trainer reads: .pts files beside links to the images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from facepin.errors import FacepinError, OptionError
from facepin.geometry import Pixels
from facepin.imaging import find_images, read_image
from facepin.io.atomic import write_atomically
from facepin.io.pts import format_pts, pts_name
from facepin_trainer.labelling.labels import DETAILS_SUFFIX, Label, Labeller

_BATCH_IMAGES, _BATCH_BYTES = 32, 1 << 24  # A batch ends at whichever limit it reaches first.


@dataclass(frozen=True)
class Outcome:
    """How many of one image's faces were kept and dropped, or why it was skipped."""

    kept: int = 0
    dropped: int = 0
    error: FacepinError | OSError | None = None


def plan_links(
    sources: Sequence[Path], out: Path, resume: bool = False, apart_from: Sequence[Path] = ()
) -> dict[Path, Path]:
    """Maps the path of each link in `out` to its image. Folders keep their layout.

    Images that are in `apart_from`, or linked from there, are left out.
    """
    is_used = any(out.glob("[!.]*"))
    # Only a folder that this command made is resumed. It holds links, and no image files.
    if is_used and not (resume and all(image.is_symlink() for image in find_images([out]))):
        advice = "" if resume else ", or give --resume to go on with an interrupted run"
        raise OptionError(
            f"{out} is not empty: choose a new folder, so that no label is replaced{advice}"
        )
    left_out = {image.resolve() for image in find_images(apart_from)}
    links: dict[Path, Path] = {}
    owners: dict[str, Path] = {}
    for source in sources:
        source.stat()
        for image in find_images([source]):
            if image.resolve() in left_out:
                continue
            link = out / (image.relative_to(source) if source.is_dir() else image.name)
            owner = owners.setdefault(str(link.with_suffix("")).casefold(), image)
            if not owner.samefile(image):
                raise OptionError(
                    f"{owner} and {image} would share a .pts file: rename one, "
                    "or label them into separate folders"
                )
            links[link] = image
    if not links:
        raise OptionError(f"no images in {', '.join(map(str, sources))}")
    return links


def label_images(
    links: dict[Path, Path], labeller: Labeller, max_disagreement: float, with_details: bool
) -> Iterator[Outcome]:
    """Labels the images that have no link yet. A link is made last, so it marks a finished one."""
    stems = {link.with_suffix("") for link in links}

    def save(link: Path, labels: list[Label | None]) -> Outcome:
        image = links[link]
        faces = [label for label in labels if label and label.disagreement < max_disagreement]
        files = [link.with_name(pts_name(link.stem, at, len(faces))) for at in range(len(faces))]
        if len(files) > 1 and any(file.with_suffix("") in stems for file in files):
            clash = f"{image}: its faces' .pts files would be taken for another image's: rename it"
            return Outcome(error=OptionError(clash))
        for file, face in zip(files, faces, strict=True):
            link.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, format_pts(face.points).encode())
            if with_details:
                face.details.write(file.with_suffix(DETAILS_SUFFIX))
        if faces:
            link.symlink_to(image.resolve())
        return Outcome(len(faces), len(labels) - len(faces))

    def label_batch(batch: dict[Path, Pixels]) -> Iterator[Outcome]:
        try:
            found = labeller(list(batch.values()))
        except FacepinError as error:
            # Label the images one by one, so that only the one at fault is skipped.
            for link, pixels in batch.items():
                yield from label_batch({link: pixels}) if len(batch) > 1 else [Outcome(error=error)]
        else:
            yield from map(save, batch, found)

    batch: dict[Path, Pixels] = {}
    for link, image in links.items():
        try:
            if link.is_symlink():
                yield Outcome(kept=1)
            else:
                batch[link] = read_image(image, colour=True).pixels
        except (FacepinError, OSError) as error:
            yield Outcome(error=error)
        if len(batch) == _BATCH_IMAGES or sum(each.size for each in batch.values()) > _BATCH_BYTES:
            yield from label_batch(batch)
            batch = {}
    if batch:
        yield from label_batch(batch)
