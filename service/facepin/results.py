"""The result of aligning an image, as the service and the command line both give it."""

from typing import Any

import orjson

from facepin.aligner import Fits
from facepin.imaging import Header

# The keys of the JSON; numbers may still be NumPy's.
Result = dict[str, Any]


def describe_faces(fits: Fits) -> list[Result]:
    scores = [None] * len(fits.boxes) if fits.scores is None else fits.scores
    faces = [
        {"box": box, "landmarks": landmarks, "score": score}
        for box, landmarks, score in zip(fits.boxes, fits.landmarks, scores, strict=True)
    ]
    if fits.point_scores is not None:
        for face, point_scores in zip(faces, fits.point_scores, strict=True):
            face["point_scores"] = point_scores
    return faces


def describe_image(model: str, header: Header, faces: list[Result]) -> Result:
    image = {"width": header.width, "height": header.height, "orientation": header.orientation}
    return {"model": model, "image": image, "faces": faces}


def to_json(result: Result) -> bytes:
    # orjson writes contiguous arrays itself, and asks `default` about the others.
    return orjson.dumps(result, lambda array: array.tolist(), orjson.OPT_SERIALIZE_NUMPY)
