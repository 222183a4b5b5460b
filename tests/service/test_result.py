import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter

from facepin.aligner import Aligner
from facepin.batch.formats import CsvFormat
from facepin.derived.expression import UNMEASURED
from facepin.errors import OptionError
from facepin.pipeline.options import parse_options
from facepin.pipeline.pipeline import Pipeline
from facepin.pipeline.result import Alignment, offered_includes, to_json
from facepin.schemes import IBUG68, SCHEMES
from random_models import random_model
from sample_face import PHOTO, aligner
from support import SAMPLE_BOX

OFFERED = tuple(offered_includes(aligner()))


def aligned(boxes, include=OFFERED, model=None):
    options = parse_options({"boxes": boxes, "include": include})
    return Pipeline([model or aligner()]).align(PHOTO, options)


def test_many_faces_give_what_each_gives_alone_and_fit_the_declared_type():
    boxes = [SAMPLE_BOX, np.add(SAMPLE_BOX, 9).tolist()]
    together = to_json(aligned(boxes))
    adapter = TypeAdapter(Alignment)  # Validation drops any key that the type does not declare.
    validated = adapter.dump_json(adapter.validate_json(together, strict=True))
    assert json.loads(validated) == json.loads(together)
    alone = [json.loads(to_json(aligned([box])))["faces"][0] for box in boxes]
    assert json.loads(together)["faces"] == alone
    assert set(alone[0]) >= set(OFFERED)
    assert aligned([])["faces"] == []


def test_every_include_fills_its_own_columns():
    include = tuple(set(OFFERED) - {"regions"})
    table = CsvFormat(["face"], include, aligner())
    text = table.header + table.lines(aligned([SAMPLE_BOX], include)) + table.lines(aligned([]))
    header, face, nothing = csv.reader(io.StringIO(text))
    assert len(set(header)) == len(header) == len(face) == len(nothing)
    assert header[-2:] == ["model_version", "detector_version"]
    assert {name for name, cell in zip(header[:-2], face, strict=False) if not cell} <= set(
        UNMEASURED
    )
    assert not any(nothing[:-2])


def test_a_model_without_the_points_says_so():
    wings = Aligner(random_model(points=12))
    with pytest.raises(OptionError, match=r"pose needs iBUG's 68.* has 12 points"):
        aligned([SAMPLE_BOX], "pose", wings)
    assert len(aligned([SAMPLE_BOX], "point_scores", wings)["faces"][0]["point_scores"]) == 12


def test_another_face_scheme_is_offered_nothing_that_needs_ibugs_points(monkeypatch):
    # It has 68 points too, so only its name can tell that iBUG's indices do not apply.
    monkeypatch.setitem(SCHEMES, "other68", replace(IBUG68, name="other68"))
    other = Aligner(random_model(card={"scheme": "other68"}))
    assert (other.has_face_scheme, other.is_ibug68) == (True, False)
    assert offered_includes(other) == ["point_scores"]
    for name in ("pose", "regions"):
        with pytest.raises(OptionError, match=f"{name} needs iBUG's 68"):
            aligned([SAMPLE_BOX], name, other)
