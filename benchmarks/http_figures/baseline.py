"""The service that a competent user of dlib would write. It runs as one process for each core."""

import cv2
import dlib
import numpy as np
from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel

MODEL = "/usr/share/dlib/shape_predictor_68_face_landmarks.dat"  # Debian's libdlib-data

cv2.setNumThreads(1)
predictor = dlib.shape_predictor(MODEL)
app = FastAPI()


class Faces(BaseModel):
    faces: list[list[tuple[int, int]]]


@app.post("/align")
async def align(request: Request) -> Faces:
    image = cv2.imdecode(np.frombuffer(await request.body(), np.uint8), cv2.IMREAD_GRAYSCALE)
    if image is None:
        raise HTTPException(422, "not an image")
    boxes = [map(int, box.split(",")) for box in request.query_params.getlist("box")]
    shapes = [predictor(image, dlib.rectangle(*box)) for box in boxes]
    return Faces(faces=[[(point.x, point.y) for point in shape.parts()] for shape in shapes])


@app.get("/readyz")
async def ready() -> str:
    return "ok"
