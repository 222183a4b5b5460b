"""The service that a competent user of dlib would write, with one process for each core.

python dlib_service.py MODEL.dat --port PORT

Each process has its own socket, as facepin's do. With `uvicorn --workers`, one process often takes
all of wrk's connections, and this service would seem half as fast.
"""

import multiprocessing
import socket
import sys
from contextlib import suppress

import cv2
import dlib
import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel

from facepin.http.server import listen
from facepin.threads import usable_cpus

cv2.setNumThreads(1)
detector, predictor = dlib.get_frontal_face_detector(), dlib.shape_predictor(sys.argv[1])
app = FastAPI()


class DlibAnswer(BaseModel):
    faces: list[list[tuple[int, int]]]


@app.post("/align")
async def align(request: Request) -> DlibAnswer:
    image = cv2.imdecode(np.frombuffer(await request.body(), np.uint8), cv2.IMREAD_GRAYSCALE)
    if image is None:
        raise HTTPException(422, "not an image")
    boxes = [map(int, box.split(",")) for box in request.query_params.getlist("box")]
    rectangles = [dlib.rectangle(*box) for box in boxes] or detector(image)
    shapes = [predictor(image, rectangle) for rectangle in rectangles]
    return DlibAnswer(faces=[[(point.x, point.y) for point in shape.parts()] for shape in shapes])


@app.get("/readyz")
async def ready() -> str:
    return "ok"


def serve(listener: socket.socket) -> None:
    config = uvicorn.Config(app, http="httptools", loop="uvloop", log_level="warning")
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    first, *others = listen("127.0.0.1", int(sys.argv[-1]), usable_cpus())
    for other in others:
        multiprocessing.get_context("fork").Process(target=serve, args=[other], daemon=True).start()
    with suppress(KeyboardInterrupt):
        serve(first)
