"""iBUG .pts: one shape, counted from 1, in a file named after its image."""

import re
from pathlib import Path

from facepin_trainer.datasets.dataset import DatasetError, ReadOptions
from facepin_trainer.datasets.labels import Labels, Record, as_points
from facepin_trainer.datasets.text import count, pair, read_lines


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
    record = Record(f"{path}:1", path.stem, as_points(points, str(path)) - 1)
    record.other_image_name = re.sub(r"_\d+$", "", path.stem)  # photo_2.pts: a face of photo.jpg
    return Labels([record])
