"""DeepLabCut's CollectedData CSV: header rows for the scorer, individuals, body parts and axes."""

from pathlib import Path

from facepin.io.tables import Row, read_rows
from facepin_trainer.datasets.dataset import DatasetError, ReadOptions, group_by
from facepin_trainer.datasets.formats.parsing import check_width
from facepin_trainer.datasets.formats.records import Labels, named_record

# The first cells of the header rows, which recur where files were joined end to end.
_HEADER_ROWS = ("scorer", "individuals", "bodyparts", "coords")


def read(path: Path, options: ReadOptions) -> Labels:
    rows = read_rows(path)
    headers: dict[str, Row] = {}
    for row in rows:
        headers[row.names[0]] = row
        if row.names[0] == "coords":
            break
    if not {"bodyparts", "coords"} <= headers.keys():
        raise DatasetError(f"{path}: DeepLabCut's header needs a bodyparts and a coords row")
    axes, parts = headers["coords"], headers["bodyparts"]
    if "z" in axes.names:
        raise DatasetError(f"{axes.source}: these are 3-D landmarks; only 2-D ones can be read")
    x_columns = [column for column, axis in enumerate(axes.names) if axis == "x"]
    y_columns = [column for column, axis in enumerate(axes.names) if axis == "y"]
    if not x_columns or y_columns != [column + 1 for column in x_columns]:
        raise DatasetError(f"{axes.source}: each body part needs an x column, then a y column")
    individuals = headers.get("individuals")
    animals = group_by(x_columns, lambda column: individuals.text(column) if individuals else "")
    # DeepLabCut's own predictions have a likelihood column, or this word in the file's name.
    labels = Labels(model_labelled="likelihood" in axes.names or "machinelabels" in path.name)
    if len(animals) > 1 and "single" in animals:
        del animals["single"]
        labels.leave_out(parts.source, "the unique body parts, which belong to no animal")
    labels.point_order = [parts.text(column) for each in animals.values() for column in each]
    for row in rows:
        if row.line <= axes.line or row.names[0] in _HEADER_ROWS:
            continue
        check_width(row, len(axes.cells))
        image = "/".join(filter(None, map(row.text, range(x_columns[0]))))
        for columns in animals.values():
            named = [
                (parts.text(column), (row.number(column), row.number(column + 1)))
                for column in columns
            ]
            labels.records.append(named_record(row.source, image, named))
            labels.records[-1].y_up = options.y_axis == "up"
    return labels
