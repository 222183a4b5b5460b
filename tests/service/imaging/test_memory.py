"""The service admits work by an estimate of its memory, so decoding must keep within that."""

import io
import subprocess
import sys

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from sample_images import portrait, saved

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
SIDE = 2000
MEASURE = """
import sys
from pathlib import Path
import cv2
from facepin.imaging import decode_image, read_header

def memory(kind):
    return int(Path("/proc/self/status").read_text().partition(kind)[2].split()[0]) * 1024

cv2.setNumThreads(1)
data = sys.stdin.buffer.read()
header = read_header(data)
Path("/proc/self/clear_refs").write_text("5")
before = memory("VmRSS:")
decode_image(data, colour=True)
print(memory("VmHWM:") - before, header.decoding_bytes(True))
"""
CODE_AND_BANDS = 6 * 2**20


def costly(kind):
    picture = portrait().resize((SIDE, SIDE), 0)
    if kind == "float":
        return saved(Image.fromarray(np.float32(picture.convert("L")) / 255), "TIFF", 7)
    if kind == "JPEG":
        return saved(picture.convert("CMYK"), kind, 7, progressive=True)
    if kind == "phone":
        deep = pillow_heif.from_bytes("RGB;16", picture.size, (np.uint16(picture) * 257).tobytes())
        deep.save(file := io.BytesIO(), chroma=420, enc_params={"preset": "ultrafast"})
        return file.getvalue()
    picture.putalpha(200)
    if kind == "deep":
        return cv2.imencode(".png", np.uint16(picture) * 257)[1].tobytes()
    return saved(picture, kind, 7)


@pytest.mark.parametrize(
    "kind", ["WEBP", "PNG", "TIFF", "AVIF", "HEIF", "JPEG", "deep", "float", "phone"]
)
def test_decoding_keeps_within_its_estimate_and_16_bytes_a_pixel(kind):
    data = costly(kind)
    # As with a larger image, freed memory then goes back to the system at once.
    command = ["env", "MALLOC_MMAP_THRESHOLD_=1000000", sys.executable, "-c", MEASURE]
    peak, estimate = map(int, subprocess.check_output(command, input=data).split())
    assert peak - len(data) - CODE_AND_BANDS < estimate <= 16 * SIDE**2
