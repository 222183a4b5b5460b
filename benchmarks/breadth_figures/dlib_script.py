"""What a user of dlib would write to align a table of boxes: MODEL BOXES.csv [.pts FOLDER]."""

import csv
import json
import sys
from pathlib import Path

import cv2
import dlib

model, table, *pts_folder = sys.argv[1:]
predictor = dlib.shape_predictor(model)
for name, *box in list(csv.reader(Path(table).read_text().splitlines()))[1:]:
    image = cv2.imread(str(Path(table).parent / name), cv2.IMREAD_GRAYSCALE)
    shape = predictor(image, dlib.rectangle(*(round(float(side)) for side in box)))
    points = [(point.x, point.y) for point in shape.parts()]
    if pts_folder:
        lines = "".join(f"{x + 1} {y + 1}\n" for x, y in points)
        path = Path(*pts_folder, name).with_suffix(".pts")
        path.write_text(f"version: 1\nn_points: 68\n{{\n{lines}}}\n")
    else:
        print(json.dumps({"file": name, "landmarks": points}))
