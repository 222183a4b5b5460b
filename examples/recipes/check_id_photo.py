"""Says what is wrong with an ID photo. The exit status is 1 if anything is."""

import argparse
import sys

from facepin import FacepinError, face_quality, find_faces, read_image


def faults_of(image):
    faces = find_faces(image, effort="best", min_score=0.5)
    if len(faces) != 1:
        return [f"There must be one face, but {len(faces)} were found."]
    return face_quality(image, faces[0]).problems


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    try:
        faults = faults_of(read_image(parser.parse_args().photo).pixels)
    except (FacepinError, OSError) as error:
        faults = [f"The photo cannot be read: {error}"]
    print("\n".join(faults) or "The photo passes.")
    sys.exit(1 if faults else 0)
