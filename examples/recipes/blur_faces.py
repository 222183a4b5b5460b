"""Blurs every face in a photo or a video, and writes the result to a new file."""

import argparse
import sys
from collections import deque
from itertools import chain, repeat
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from facepin import Detector, FacepinError, read_image
from facepin.imaging.video import Video, recording

# A missed face costs more than a blurred doorknob, so doubtful boxes count too.
SEARCH = {"threshold": 0.2}
MARGIN = 0.2  # On each side of a box, as a share of its size. It takes in the ears and the chin.
BLOCKS = 5  # Only so many means of pixels across a box remain.
HOLD = 5  # A box also counts for so many frames before and after its own.


def blurred(image, boxes):
    result = image.copy()
    for box in boxes:
        margin = MARGIN * (box[2:] - box[:2])
        left, top = np.floor(box[:2] - margin).clip(0).astype(int)
        right, bottom = np.ceil(box[2:] + margin).astype(int) + 1
        region = result[top:bottom, left:right]
        means = cv2.resize(region, (BLOCKS, BLOCKS), interpolation=cv2.INTER_AREA)
        region[:] = cv2.resize(means, region.shape[1::-1])
    return result


def blur_photo(detector, source, target):
    image = read_image(source, colour=True).pixels
    boxes = detector.detect(image, **SEARCH).boxes
    # The new file has no EXIF data, whose thumbnail would show the faces.
    Image.fromarray(blurred(image, boxes)).save(target, quality=92)
    print(f"Boxes blurred: {len(boxes)}")


def blur_video(detector, source, target):
    video = Video(source)
    waiting, nearby = deque(), deque(maxlen=2 * HOLD + 1)
    with recording(target, video) as write:
        # Each frame waits until the HOLD frames after it have been searched, or the video ends.
        for count, (time, frame) in enumerate(chain(video, repeat((None, None), HOLD))):
            nearby.append([] if frame is None else detector.detect(frame, **SEARCH).boxes)
            waiting.append((time, frame))
            if count >= HOLD:
                time, frame = waiting.popleft()
                write(time, blurred(frame, chain(*nearby)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path, help="a photo, such as .jpg, or a video, such as .mp4")
    args = parser.parse_args()
    if args.target.exists():
        sys.exit(f"{args.target} exists already")
    is_photo = args.target.suffix.lower() in Image.registered_extensions()
    try:
        (blur_photo if is_photo else blur_video)(Detector(), args.source, args.target)
    except (FacepinError, OSError) as error:
        sys.exit(str(error))
