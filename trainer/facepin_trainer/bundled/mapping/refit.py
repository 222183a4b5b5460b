"""Refit mapping.json: python -m facepin_trainer.bundled.mapping.refit FOLDER_OF_WEBMORPH_FACES"""

import argparse
from pathlib import Path

from facepin.imaging import read_image
from facepin_trainer.bundled.mapping.fitting import Example, examples_of, fit_mapping
from facepin_trainer.bundled.mapping.webmorph import WEBMORPH_POINTS
from facepin_trainer.datasets import DatasetError, read_dataset
from facepin_trainer.labelling.mapping import FITTED_MAPPING, write_mapping
from facepin_trainer.labelling.networks import MediaPipeNetworks
from facepin_trainer.labelling.views import Networks, find_views


def read_examples(folder: Path, networks: Networks) -> list[list[Example]]:
    """Each person's examples. Composites are left out: they are blends of the other faces."""
    dataset = read_dataset([folder])
    if len(dataset.point_names) != WEBMORPH_POINTS:
        raise DatasetError(f"{folder}: expected webmorph's {WEBMORPH_POINTS} points")
    return [
        examples_of(views, sample.points)
        for sample in dataset.samples
        if not sample.image.name.startswith("composite")
        for views in find_views(read_image(sample.image, colour=True).pixels, networks, 1)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    people = read_examples(parser.parse_args().folder, MediaPipeNetworks())
    write_mapping(fit_mapping([each for person in people for each in person]), FITTED_MAPPING)
    print(f"Fitted {FITTED_MAPPING} to {len(people)} faces")
