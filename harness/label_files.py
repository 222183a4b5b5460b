"""Writes one set of labels in each annotation format, the way that format's own tools do.

Each function takes a folder with leaf0.jpg and so on, and (N, P, 2) points with NaN where one is
missing, and returns the path to read.
"""

import json

import numpy as np

from toy_data import HEIGHT, WIDTH

BOX = (20, 30, 300, 220)
SIZE = np.array([WIDTH, HEIGHT])


def _write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def _present(points):
    return [(index, x, y) for index, (x, y) in enumerate(points.tolist()) if not np.isnan(x)]


def _cells(points):
    return ",".join("" if np.isnan(value) else f"{value:g}" for value in points.ravel())


def pts(folder, shapes):
    for n, points in enumerate(shapes):
        rows = [f"{x + 1:.2f} {y + 1:.2f}" for x, y in points]
        _write(folder / f"leaf{n}.pts", ["version: 1", f"n_points:  {len(rows)}", "{", *rows, "}"])
    return folder


def tps(folder, shapes):
    lines = []
    for n, points in enumerate(shapes):
        rows = ["-1.0 -1.0" if np.isnan(x) else f"{x:.2f} {HEIGHT - y:.2f}" for x, y in points]
        lines += [f"LM={len(rows)}", *rows, f"IMAGE=leaf{n}.jpg", f"ID=s{n}", "SCALE=0.0250"]
    return _write(folder / "labels.tps", lines)


def wide_table(folder, shapes):
    header = ",".join(["id", *(f"X{n},Y{n}" for n in range(1, shapes.shape[1] + 1))])
    rows = [f"leaf{n}.jpg,{_cells(points)}" for n, points in enumerate(shapes)]
    return _write(folder / "labels.csv", [header, *rows])


def deeplabcut(folder, shapes):
    count = shapes.shape[1]
    header = [
        "scorer,," + ",me" * 2 * count,
        "bodyparts,," + "".join(f",part{n},part{n}" for n in range(count)),
        "coords,," + ",x,y" * count,
    ]
    rows = [f"labeled-data,video,leaf{n}.jpg,{_cells(points)}" for n, points in enumerate(shapes)]
    return _write(folder / "CollectedData_me.csv", header + rows)


def dlib_xml(folder, shapes):
    lines = ["<?xml version='1.0' encoding='UTF-8'?>", "<dataset>", "<images>"]
    for n, points in enumerate(shapes):
        parts = sorted(f"<part name='{at}' x='{x:g}' y='{y:g}'/>" for at, x, y in _present(points))
        box = "<box top='30' left='20' width='281' height='191'>"
        lines += [f"<image file='leaf{n}.jpg'>", box, *parts, "</box>", "</image>"]
    return _write(folder / "labels.xml", [*lines, "</images>", "</dataset>"])


def coco(folder, shapes):
    def keypoints(points):
        visibility = np.where(np.isnan(points[:, 0]), 0, 1 + np.arange(len(points)) % 2)
        return np.column_stack([np.nan_to_num(points), visibility]).ravel().tolist()

    document = {
        "images": [
            {"id": n + 7, "file_name": f"leaf{n}.jpg", "width": WIDTH, "height": HEIGHT}
            for n in range(len(shapes))
        ],
        "annotations": [
            {
                "image_id": n + 7,
                "category_id": 1,
                "keypoints": keypoints(points),
                "bbox": [20, 30, 280, 190],
            }
            for n, points in enumerate(shapes)
        ],
        "categories": [{"id": 1, "name": "leaf", "keypoints": []}],
    }
    return _write(folder / "labels.json", [json.dumps(document)])


def cvat(folder, shapes):
    lines = ["<annotations>", "<version>1.1</version>"]
    for n, points in enumerate(shapes):
        lines += [
            f'<image name="leaf{n}.jpg" width="{WIDTH}" height="{HEIGHT}">',
            '<box label="leaf" xtl="20" ytl="30" xbr="300" ybr="220"/>',
            '<skeleton label="leaf">',
        ]
        for at, point in enumerate(points):
            x, y = np.nan_to_num(point, nan=5)
            flags = f'outside="{int(np.isnan(point[0]))}" occluded="{at % 2}"'
            lines.append(f'<points label="{at + 1}" {flags} points="{x:.2f},{y:.2f}"/>')
        lines += ["</skeleton>", "</image>"]
    return _write(folder / "annotations.xml", [*lines, "</annotations>"])


def label_studio(folder, shapes):
    def result(kind, x, y, value, **keys):
        value = {"x": 100 * x / WIDTH, "y": 100 * y / HEIGHT, **value}
        size = {"original_width": WIDTH, "original_height": HEIGHT, "image_rotation": 0}
        return {"type": kind, "value": value, **size, **keys}

    tasks = []
    for n, points in enumerate(shapes):
        results = [
            result("keypointlabels", x, y, {"width": 1, "keypointlabels": [f"p{at}"]}, parentID="b")
            for at, x, y in reversed(_present(points))
        ]
        extent = {"width": 28000 / WIDTH, "height": 19000 / HEIGHT}
        results.append(result("rectanglelabels", 20, 30, extent, id="b"))
        data = {"image": f"/data/upload/3/0a1b2c3d-leaf{n}.jpg"}
        tasks.append({"data": data, "annotations": [{"result": results}]})
    return _write(folder / "export.json", [json.dumps(tasks)])


def labelme(folder, shapes):
    for n, points in enumerate(shapes):
        drawn = [
            {"label": str(at), "points": [[x, y]], "group_id": None, "shape_type": "point"}
            for at, x, y in reversed(_present(points))
        ]
        drawn.append({"label": "leaf", "points": [BOX[2:], BOX[:2]], "shape_type": "rectangle"})
        document = {"shapes": drawn, "imagePath": f"..\\photos\\leaf{n}.jpg", "imageData": None}
        _write(folder / f"leaf{n}.json", [json.dumps(document)])
    return folder


def yolo_pose(folder, shapes):
    (folder / "images/train").mkdir(parents=True)
    for n, points in enumerate(shapes):
        (folder / f"leaf{n}.jpg").rename(folder / f"images/train/leaf{n}.jpg")
        triples = np.column_stack([np.nan_to_num(points / SIZE), 2 * ~np.isnan(points[:, 0])])
        values = [*((160, 125) / SIZE), *((280, 190) / SIZE), *triples.ravel()]
        line = " ".join(["0", *(f"{value:.7f}" for value in values)])
        _write(folder / f"labels/train/leaf{n}.txt", [line])
    settings = ["path: ../elsewhere", "train: images/train", f"kpt_shape: [{shapes.shape[1]}, 3]"]
    return _write(folder / "data.yaml", [*settings, "names:", "  0: leaf"])


def wflw(folder, shapes):
    rows = [
        " ".join([*(f"{value:.2f}" for value in (*points.ravel(), *BOX)), *"010000"])
        + f" 0--Parade/leaf{n}.jpg"
        for n, points in enumerate(shapes)
    ]
    return _write(folder / "list_98pt_rect_attr_train.txt", rows)


WITH_BOXES = [dlib_xml, coco, cvat, label_studio, labelme, yolo_pose, wflw]
FORMATS = [pts, tps, wide_table, deeplabcut, *WITH_BOXES]
