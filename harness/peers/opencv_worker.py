"""Runs FacemarkLBF in the opencv-contrib environment. Arguments: MODEL FACES.npz LANDMARKS.npy"""

import sys

import cv2
import numpy as np

if __name__ == "__main__":
    model, given, found = sys.argv[1:]
    arrays, facemark = np.load(given), cv2.face.createFacemarkLBF()
    facemark.loadModel(model)
    faces = [(arrays[f"arr_{i}"], box[None]) for i, box in enumerate(arrays["rectangles"])]
    np.save(found, [facemark.fit(*face)[1][0].reshape(-1, 2) for face in faces])
