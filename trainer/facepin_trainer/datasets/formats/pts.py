"""iBUG .pts: one shape in 1-based pixels, in a file that is named after its image."""

import os
import re
from pathlib import Path

from facepin.errors import OptionError
from facepin.io.pts import format_pts, pts_name
from facepin_trainer.datasets.dataset import Dataset, DatasetError, ReadOptions
from facepin_trainer.datasets.formats.parsing import count, pair, read_lines
from facepin_trainer.datasets.formats.records import Labels, RawSample, as_points


def read(path: Path, options: ReadOptions) -> Labels:
    stated = None
    points = []
    inside = False
    for source, line in read_lines(path):
        if line.startswith("{"):
            inside = True
        elif line.startswith("}") and inside:
            break
        elif inside:
            points.append(pair(line, source))
        elif header := re.match(r"n_points\s*[:=]?(.*)", line, re.IGNORECASE):
            stated = count(header[1], source)
    else:
        raise DatasetError(f"{path}: expected points between {{ and }}; is the file cut short?")
    if stated not in (None, len(points)):
        raise DatasetError(f"{source}: n_points is {stated}, but {len(points)} points are listed")
    record = RawSample(f"{path}:1", path.stem, as_points(points, str(path)), first_pixel=1)
    # If there is no photo_2.jpg, then photo_2.pts labels one of the faces in photo.jpg.
    record.other_image_name = re.sub(r"_\d+$", "", path.stem)
    return Labels([record])


def write(dataset: Dataset) -> dict[Path, str]:
    """Maps a relative path, which keeps the images' subfolders, to each sample's text."""
    root = os.path.commonpath({sample.image.parent.resolve() for sample in dataset.samples})
    files: dict[Path, str] = {}
    for image, in_image in dataset.by_image().items():
        folder = image.parent.resolve().relative_to(root)
        for index, sample in enumerate(in_image):
            path = folder / pts_name(image.stem, index, len(in_image))
            if path in files:
                raise OptionError(
                    f"{image} and another image would share {path}: rename one, or write a .csv"
                )
            files[path] = format_pts(sample.points)
    return files
