"""Programs in the usual style of dlib and face_recognition, with only their import changed."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

from facepin import dlib_api
from facepin.errors import ModelError
from sample_face import PHOTO, landmarks, turned_and_scaled
from sample_images import difference
from support import SAMPLE_PHOTO

REAL = "needs the dev extra"
DLIB_SCRIPT = """
import cv2
from facepin import dlib_api as dlib
from imutils import face_utils

detector = dlib.get_frontal_face_detector()
predictor = dlib.shape_predictor(MODEL)
aligner = face_utils.FaceAligner(predictor, desiredFaceWidth=256)
image = cv2.imread(PATH)
gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
rects = detector(gray, 1)
for rect in rects:
    shape = face_utils.shape_to_np(predictor(gray, rect))
    aligned = aligner.align(image, gray, rect)
    x, y, w, h = face_utils.rect_to_bb(rect)
    cv2.rectangle(image, (x, y), (x + w, y + h), (0, 255, 0), 2)
    start, end = face_utils.FACIAL_LANDMARKS_IDXS["left_eye"]
    hull = cv2.convexHull(shape[start:end])
    cv2.drawContours(image, [hull], -1, (255, 0, 255), -1)
    for part in predictor(gray, rect).parts():
        cv2.circle(image, (part.x, part.y), 1, (0, 0, 255), -1)
"""
FACE_RECOGNITION_SCRIPT = """
from facepin import dlib_api as face_recognition
from PIL import Image, ImageDraw

image = face_recognition.load_image_file(PATH)
locations = face_recognition.face_locations(image, model="cnn")
top, right, bottom, left = locations[0]
cut_out = Image.fromarray(image[top:bottom, left:right])
picture = Image.fromarray(image)
draw = ImageDraw.Draw(picture)
faces = face_recognition.face_landmarks(image)
for face in faces:
    draw.polygon(face["top_lip"], fill=(150, 0, 0))
    draw.line(face["left_eye"] + [face["left_eye"][0]], width=2)
small = face_recognition.face_landmarks(image, locations, model="small")
"""


def run(script):
    names = {"PATH": str(SAMPLE_PHOTO), "MODEL": "face68-open"}
    exec(script, names)
    return names


def test_a_script_for_dlib_and_imutils(monkeypatch):
    pytest.importorskip("imutils", reason=REAL)
    # imutils 0.5.4's FaceAligner makes a centre of NumPy integers, which OpenCV now refuses,
    # whichever library found the points. Its users have to mend that one call.
    rotation = cv2.getRotationMatrix2D
    monkeypatch.setattr(
        cv2, "getRotationMatrix2D", lambda at, *rest: rotation(np.float64(at), *rest)
    )
    names = run(DLIB_SCRIPT)
    assert len(names["rects"]) == 1
    assert np.linalg.norm(names["shape"] - landmarks(), axis=1).mean() < 2
    assert cv2.pointPolygonTest(names["hull"], landmarks()[42:48].mean(axis=0).tolist(), False) > 0
    [face] = dlib_api.face_landmarks(names["aligned"][..., ::-1])
    assert np.mean(face["left_eye"], axis=0) == pytest.approx((0.35 * 256,) * 2, abs=3)


def test_a_script_for_face_recognition():
    names = run(FACE_RECOGNITION_SCRIPT)
    [face], [small] = names["faces"], names["small"]
    assert {type(value) for value in (*names["locations"][0], *face["chin"][0])} == {int}
    assert type(face["chin"]) is list and type(face["chin"][0]) is tuple
    assert np.abs(face["left_eye"] - landmarks()[36:42]).max() < 2.5
    assert np.abs(small["right_eye"] - landmarks()[[45, 42]]).max() < 3
    assert dlib_api.face_landmarks(PHOTO, []) == []


def test_rectangles_behave_as_dlibs_and_dlibs_own_are_taken():
    dlib = pytest.importorskip("dlib", reason=REAL)
    predictor = dlib_api.shape_predictor("face68-open")
    for edges in ((178, 74, 270, 171), (-8, -3, 2, 9), (5, 5, 4, 9)):
        theirs, ours = dlib.rectangle(*edges), dlib_api.rectangle(*edges)
        for call in ("width", "height", "area", "is_empty", "center", "__str__", "__repr__"):
            assert str(getattr(ours, call)()) == str(getattr(theirs, call)())
        assert ours == theirs and ours.contains(0, 0) == theirs.contains(0, 0)
    shape = predictor(PHOTO, box := dlib.rectangle(178, 74, 270, 172))
    assert (shape.num_parts, shape.rect) == (68, box)
    assert [shape.part(30).x, shape.part(30).y] == landmarks()[30].round().tolist()


@pytest.mark.parametrize(("size", "padding", "degrees"), [(150, 0.25, 0), (320, 0.6, 20)])
def test_a_chip_is_dlibs(size, padding, degrees):
    dlib = pytest.importorskip("dlib", reason=REAL)
    image = turned_and_scaled(degrees)[0]
    shape = dlib_api.shape_predictor()(image, dlib_api.get_frontal_face_detector()(image)[0])
    parts = dlib.points([dlib.point(part.x, part.y) for part in shape.parts()])
    theirs = dlib.full_object_detection(dlib.rectangle(0, 0, 1, 1), parts)
    chip = dlib_api.get_face_chip(image, shape, size=size, padding=padding)
    assert difference(chip, dlib.get_face_chip(image, theirs, size, padding)) < 1.5


@pytest.mark.parametrize(
    "expression",
    [
        "p(3, -5) * 1.5, 2 * p(3, -5), p(3, -5) / 2, p(3, 4).normalize(), d.length(p(3, 4))",
        "p(1, 2) + p(3, 4), p(1, 2) - p(3, 4), p(p(3, -5) / 2), p(1, 2) / 4 + p(1, 1) * 3",
        "box.tl_corner(), box.tr_corner(), box.bl_corner(), box.br_corner(), box.dcenter()",
        "box + p(10, 0), box + r(7, 7, 8, 19), r() + box, r() + p(4, 4), r() + r()",
        "box.contains(r()), box.contains(box + p(9, 9)), box.contains(r(0, 0, 1, 1))",
        "d.translate_rect(box, p(1, 2)), d.grow_rect(box, 2), d.shrink_rect(box, 1)",
        "d.scale_rect(box, 1.5), (exact := d.drectangle(1.5, 2, 5, 7)), exact.center(), str(exact)",
        "d.drectangle(1.5, 2, 5, 7).tl_corner(), d.drectangle(1.5, 2, 5, 7).width()",
    ],
)
def test_the_arithmetic_is_dlibs(expression):
    def value(d):
        names = {"d": d, "p": d.point, "r": d.rectangle, "box": d.rectangle(-8, -3, 3, 9)}
        return repr(eval(expression, names))

    assert value(dlib_api) == value(pytest.importorskip("dlib", reason=REAL))


def test_chips_are_placed_and_saved_as_dlibs(tmp_path):
    dlib = pytest.importorskip("dlib", reason=REAL)
    image = turned_and_scaled(20)[0]
    shape = dlib_api.shape_predictor()(image, dlib_api.get_frontal_face_detector()(image)[0])
    results = []
    for library in (dlib_api, dlib):
        parts = [library.point(part.x, part.y) for part in shape.parts()]
        faces = library.full_object_detections()
        faces.extend([library.full_object_detection(library.rectangle(0, 0, 1, 1), parts)] * 2)
        (folder := tmp_path / library.__name__).mkdir()
        library.save_face_chip(image, faces[0], str(folder / "one"))
        library.save_face_chips(image, faces, str(folder / "two"), size=64)
        files = {path.name: dlib_api.load_rgb_image(path) for path in folder.iterdir()}
        chip = library.get_face_chip_details(faces)[1]
        edges = chip.rect.left(), chip.rect.top(), chip.rect.right(), chip.rect.bottom()
        results.append((files, (*edges, np.degrees(chip.angle), chip.rows, chip.cols)))
    (our_files, our_place), (their_files, their_place) = results
    assert our_place == pytest.approx(their_place, abs=0.05)
    assert sorted(our_files) == sorted(their_files) == ["one.jpg", "two_1.jpg", "two_2.jpg"]
    assert max(difference(our_files[name], their_files[name]) for name in our_files) < 6


def test_adjust_threshold_keeps_the_faces_that_dlib_keeps():
    theirs = pytest.importorskip("dlib", reason=REAL).get_frontal_face_detector()
    image, ours = PHOTO[:256, 96:352].copy(), dlib_api.get_frontal_face_detector()
    [score] = theirs.run(image)[1]
    assert score > 1
    for adjustment in (-0.3, 0.3, 1, score - 0.01, 1000):
        assert len(ours.run(image, 0, adjustment)[0]) == len(theirs.run(image, 0, adjustment)[0])


def test_a_rectangle_outside_the_picture_or_without_area_gets_an_answer():
    predictor = dlib_api.shape_predictor()
    outside = dlib_api.rectangle(600, 600, 700, 700)
    parts = predictor(PHOTO, outside).parts()
    assert all(map(dlib_api.grow_rect(outside, 15).contains, parts))
    assert parts[16].x - parts[0].x > 70
    assert predictor(PHOTO, dlib_api.rectangle(9, 9, 9, 9)).part(30) == dlib_api.point(9, 9)


def test_what_is_not_there_gets_advice():
    with pytest.raises(ModelError, match="facepin-trainer import shape_predictor_68"):
        dlib_api.shape_predictor("shape_predictor_68_face_landmarks.dat")
    with pytest.raises(AttributeError, match="recognises people"):
        dlib_api.face_encodings(PHOTO)


def test_it_does_not_need_dlib():
    script = "import sys; sys.modules['dlib'] = None; from facepin import dlib_api"
    subprocess.run([sys.executable, "-c", script], check=True)
