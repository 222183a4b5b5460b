from pathlib import Path

import numpy as np
import pytest

from facepin_trainer.labelling.mapping import read_mapping


@pytest.fixture
def meshes():
    """The sample photo's mesh, plain and as found in a mirror: (2, 478, 3)."""
    table = np.loadtxt(Path(__file__).with_name("astronaut_mesh.txt"))
    return np.array(np.hsplit(table, 2))


@pytest.fixture
def mapping():
    return read_mapping()
