"""The sample photo with its landmarks, and the detector's files."""

from functools import cache

import cv2
import numpy as np

from facepin.aligner import Aligner
from facepin.imaging import read_image
from support import SAMPLE_BOX, SAMPLE_PHOTO, SHARED

YUNET = SHARED / "models/face_detection_yunet_2023mar.onnx"
YUNET_DYNAMIC = SHARED / "models/yunet_s_dynamic.onnx"
PHOTO = read_image(SAMPLE_PHOTO, colour=True).pixels


@cache
def aligner():
    return Aligner()


@cache
def landmarks():
    return aligner().align(PHOTO, SAMPLE_BOX)[0].landmarks


def moved(points, matrix):
    return np.asarray(points) @ matrix[:, :2].T + matrix[:, 2]


def turned_and_scaled(degrees, scale=1.0):
    """The photo with the face in its middle, and the matrix that took it there."""
    centre = np.reshape(SAMPLE_BOX, (2, 2)).mean(axis=0)
    side = round(400 * scale)
    matrix = cv2.getRotationMatrix2D(centre, degrees, scale)
    matrix[:, 2] += side / 2 - centre
    return cv2.warpAffine(PHOTO, matrix, (side, side), flags=cv2.INTER_CUBIC), matrix
