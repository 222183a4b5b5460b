"""Labels that could be paired with the wrong image, split or author without anyone noticing."""

import json
import shutil
from base64 import b64encode
from io import BytesIO

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import label_files
from facepin.model.file import write_model
from facepin_trainer.datasets import DatasetError, ReadOptions, read_dataset
from random_models import random_model
from toy_data import draw_leaves, trainer


@pytest.fixture
def shapes(tmp_path):
    return draw_leaves(tmp_path, 4)


def read(path, **options):
    return read_dataset([path], ReadOptions(**options))


def images(dataset):
    return [sample.image.stem for sample in dataset.samples]


def details(dataset, severity):
    return [each.detail for each in dataset.findings if each.severity == severity]


class TestLabelmeImages:
    def write(self, folder, shapes, stated, shown):
        """File n states the image `stated[n]`, and embeds the image `shown[n]`, encoded again."""
        label_files.labelme(folder, shapes)
        for n in range(len(shapes)):
            path, copy = folder / f"leaf{n}.json", BytesIO()
            if shown:
                Image.open(folder / f"leaf{shown[n]}.jpg").save(copy, "JPEG", quality=60)
            data = b64encode(copy.getvalue()).decode() or None
            fields = {"imagePath": f"leaf{stated[n]}.jpg", "imageData": data}
            path.write_text(json.dumps(json.loads(path.read_text()) | fields))
        return read(folder)

    @pytest.mark.parametrize("shown", [[0, 1, 2, 3], [1, 2, 3, 0]])
    def test_the_embedded_image_decides_between_the_two_names(self, tmp_path, shapes, shown):
        dataset = self.write(tmp_path, shapes, [1, 2, 3, 0], shown)
        assert images(dataset) == [f"leaf{n}" for n in shown]
        assert not details(dataset, "error")

    def test_without_one_the_error_names_both(self, tmp_path, shapes):
        (error,) = details(self.write(tmp_path, shapes, [0, 1, 2, 0], None), "error")
        assert "leaf3.jpg" in error and "leaf0.jpg" in error

    def test_an_image_that_was_replaced_is_an_error(self, tmp_path, shapes):
        (error,) = details(self.write(tmp_path, shapes, [0, 1, 2, 3], [0, 1, 2, 0]), "error")
        assert "leaf3.json" in error and "leaf3.jpg" in error

    def test_a_change_of_contrast_is_the_same_image(self, tmp_path, shapes):
        self.write(tmp_path, shapes, range(4), range(4))
        Image.open(tmp_path / "leaf0.jpg").point(lambda v: v // 2).save(tmp_path / "leaf0.jpg")
        assert not details(read(tmp_path), "error")


class TestLabelmeRectangles:
    def write(self, folder, boxes, points):
        draw_leaves(folder, 1)
        drawn = [
            {"label": "leaf", "points": [box[:2], box[2:]], "shape_type": "rectangle"}
            for box in boxes
        ]
        drawn += [{"label": name, "points": [xy], "shape_type": "point"} for name, *xy in points]
        (folder / "leaf0.json").write_text(json.dumps({"shapes": drawn}))
        return read(folder)

    @pytest.mark.parametrize("names", ["ab", "pp"])
    def test_points_belong_to_the_rectangle_around_them(self, tmp_path, names):
        boxes, (a, b) = [(10, 20, 100, 120), (150, 100, 300, 220)], names
        points = [(a, 160, 110), (a, 20, 30), (b, 102, 90), (b, 290, 200)]
        dataset = self.write(tmp_path, boxes, points)
        assert dataset.shapes().tolist() == [[[20, 30], [102, 90]], [[160, 110], [290, 200]]]
        assert [sample.box for sample in dataset.samples] == boxes

    def test_in_an_overlap_a_point_goes_where_its_name_is_lacking(self, tmp_path):
        boxes = [(10, 20, 200, 150), (150, 100, 300, 220)]
        points = [("a", 160, 110), ("a", 20, 30), ("b", 190, 140), ("b", 290, 200)]
        expected = [[[20, 30], [190, 140]], [[160, 110], [290, 200]]]
        assert self.write(tmp_path, boxes, points).shapes().tolist() == expected
        with pytest.raises(DatasetError, match=r"'a' at \(160, 110\).*group_id"):
            self.write(tmp_path, boxes, [("a", 160, 110), ("a", 170, 120)])


class TestYolo:
    @pytest.fixture
    def config(self, tmp_path, shapes):
        config = label_files.yolo_pose(tmp_path, shapes)
        for name in ("images/train/leaf3.jpg", "labels/train/leaf3.txt"):
            moved = tmp_path / name.replace("train", "val")
            moved.parent.mkdir()
            (tmp_path / name).rename(moved)
        (tmp_path / "kept.txt").write_text("./images/val/leaf3.jpg\n")
        return config

    @pytest.mark.parametrize(
        "entry",
        [
            "images/val",
            "../images/val/",
            "[images/val, images/train]",
            "/content/drive/images/val",
            r"C:\data\images\val",
            "kept.txt",
        ],
    )
    def test_what_the_test_key_lists_is_not_trained_on(self, tmp_path, config, entry):
        config.write_text(f"{config.read_text()}test: {entry}\n")
        for path in (config, tmp_path, tmp_path / "labels"):
            assert images(read(path)) == ["leaf0", "leaf1", "leaf2"]
            assert images(read(path, held_out=True)) == ["leaf3"]

    @pytest.mark.parametrize("name", [".", "data.yaml", "labels", "labels/train/leaf0.txt"])
    def test_a_set_of_boxes_is_called_that(self, tmp_path, config, name):
        config.write_text("train: images/train\nnames: [leaf]\n")
        for file in tmp_path.glob("labels/*/*.txt"):
            file.write_text("0 0.5 0.5 0.2 0.3\n")
        with pytest.raises(DatasetError, match="a YOLO set with boxes only"):
            read(tmp_path / name)


def test_deeplabcuts_header_may_have_spaces(tmp_path, shapes):
    path = label_files.deeplabcut(tmp_path, shapes)
    path.write_text(path.read_text().replace("bodyparts", " bodyparts "))
    assert_allclose(read(path).shapes(), shapes)


class TestPredictions:
    def predict(self, capsys, folder, name):
        write_model(random_model(8, card={"whole_image": True}), folder / "m.facepin")
        assert trainer(capsys, "predict", folder / "m.facepin", folder, "--out", name)[0] == 0

    @pytest.mark.parametrize("write", [label_files.tps, label_files.wide_table])
    @pytest.mark.parametrize("name", ["a.tps", "a.csv", "a.json", "a.xml", "test/a.tps"])
    def test_they_are_left_out_beside_labels(self, tmp_path, shapes, capsys, write, name):
        write(tmp_path, shapes)
        self.predict(capsys, tmp_path, tmp_path / name)
        for held_out in (False, True):
            dataset = read(tmp_path, held_out=held_out)
            assert_allclose(dataset.shapes(), shapes)
            assert str(tmp_path / name) in details(dataset, "note")
        assert len(read(tmp_path / name).samples) == 4

    def test_a_converted_copy_is_still_a_prediction(self, tmp_path, shapes, capsys):
        label_files.tps(tmp_path, shapes)
        self.predict(capsys, tmp_path, tmp_path / "a.csv")
        assert trainer(capsys, "convert", tmp_path / "a.csv", "--out", tmp_path / "b.tps")[0] == 0
        assert_allclose(read(tmp_path).shapes(), shapes)

    def test_a_persons_score_column_marks_no_prediction(self, tmp_path, shapes):
        path = label_files.wide_table(tmp_path, shapes)
        shutil.copy(path, tmp_path / "more.csv")
        header, *rows = path.read_text().splitlines()
        path.write_text("\n".join([f"{header},score", *(f"{row},3" for row in rows)]))
        assert_allclose(read(tmp_path).shapes(), np.vstack([shapes, shapes]))
