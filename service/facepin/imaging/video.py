"""Reads and writes video files through OpenCV's FFmpeg backend.

PyAV would need fewer workarounds, but its wheels bundle x264 and x265, which are under the GPL.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from facepin.errors import FacepinError, OptionError
from facepin.geometry import Array, Pixels
from facepin.imaging.containers import read_container
from facepin.imaging.header import IS_OPENCV_4_10

_CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
_PACKETS_ONLY = [cv2.CAP_PROP_FORMAT, -1]
_DEFAULT_RATE, _MAX_VARIABLE_RATE = 25.0, 120.0
# A whole video may end with a few packets that produce no frame. This allows for them, in seconds.
_END_TOLERANCE = 0.25


class VideoError(FacepinError):
    code = "unreadable-video"


class Video:
    """Yields a video's frames as a player shows them: (time in seconds, uint8 RGB pixels).

    It can be iterated once. A truncated or damaged file raises `VideoError` after its last good
    frame.

    Attributes:
        width, height: The frames' size after rotation and correction of the pixel aspect ratio.
        frame_count: The number of frames that the file stores.
        rate: A constant frame rate that is high enough to show each frame at its time.
    """

    def __init__(self, path: Path | str) -> None:
        path = Path(path)
        self._path, self._capture = path, _open(path)
        self._container, times = read_container(path), _packet_times(path)
        if self._container.is_partly_fragmented and IS_OPENCV_4_10:  # It would stop early.
            raise VideoError(f"reading the fragments of {path} needs OpenCV 4.11 or later")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # It is off by default in OpenCV 4.11.
        self._attempts = len(times) if self._container.has_empty_frames else 1
        if not self._grab():
            raise VideoError(f"{path} is not a video that can be read: is it whole?")
        self._times = times[(times >= 0) & (times < self._container.duration)]
        self.frame_count = len(self._times)
        self.rate = _frame_rate(self._times, self._capture.get(cv2.CAP_PROP_FPS))

        self._sideways = self._capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90
        size = list(self._capture.retrieve()[1].shape[1::-1])
        across, down = map(self._capture.get, (cv2.CAP_PROP_SAR_NUM, cv2.CAP_PROP_SAR_DEN))
        if 0 < down / 4 <= across <= down * 4:  # DVDs and camcorders have non-square pixels.
            size[self._sideways] = round(size[self._sideways] * across / down)
        self.width, self.height = size

    def __iter__(self) -> Iterator[tuple[float, Pixels]]:
        count, time = 0, 0.0
        more, frame = self._capture.retrieve()
        while more:
            stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            # OpenCV reports 0 for a frame without a timestamp, so its time comes from the rate.
            time = stamp if stamp > time or not count else time + 1 / self.rate
            yield time, self._to_display(frame)
            count += 1
            more, frame = self._capture.retrieve() if self._grab() else (False, frame)
        if self._container.truncated:
            raise VideoError(f"{self._path} is truncated: it ends after {count:,} frames")
        lacks_frames = count < self.frame_count and not self._container.has_empty_frames
        if lacks_frames and time + _END_TOLERANCE < self._times[-1]:
            raise VideoError(
                f"{self._path} is damaged: only {count:,} of its {self.frame_count:,} frames "
                "can be read"
            )

    def _grab(self) -> bool:
        """Advance to the next frame, skipping the empty packets that Theora may have."""
        return any(self._capture.grab() for _ in range(self._attempts))

    def _to_display(self, frame: Array) -> Pixels:
        if self._container.mirrored:
            # OpenCV treats a mirroring display matrix as a rotation. One flip corrects the result.
            frame = cv2.flip(frame, int(self._sideways))
        if frame.shape[:2] != (self.height, self.width):
            frame = cv2.resize(frame, (self.width, self.height))
        return np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))


@contextmanager
def recording(path: Path, like: Video) -> Iterator[Callable[[float, Pixels], None]]:
    """Open a video for writing, and yield a function that takes each frame's time and RGB pixels.

    OpenCV writes at a constant rate, so frames are repeated or dropped to keep each within one
    frame of its time. If the file is incomplete, as on a full disk, `VideoError` is raised.

    Args:
        path: The file, whose suffix chooses the format. It is written directly, not atomically.
        like: The video whose size and frame rate are copied.
    """
    codec = _CODECS.get(path.suffix.lower())
    if codec is None:
        raise OptionError(f"end a video's name in one of {', '.join(_CODECS)}, not '{path.suffix}'")
    size, fourcc = (like.width, like.height), cv2.VideoWriter.fourcc(*codec)
    writer = cv2.VideoWriter(str(path.absolute()), cv2.CAP_FFMPEG, fourcc, like.rate, size)
    failure = VideoError(f"cannot write the video {path}: is the disk full, or read-only?")
    written, previous = 0, None

    def append(time: float, pixels: Pixels) -> None:
        nonlocal written, previous
        frame, gap = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), time * like.rate - written
        repeats = [frame if previous is None else previous] * (round(gap) if gap >= 1 else 0)
        for picture in [*repeats, frame] if gap > -1 else []:
            if writer.write(picture) is False:  # OpenCV 4 always returns None.
                raise failure
            written += 1
        previous = frame

    try:
        if not writer.isOpened():
            raise failure
        yield append
    finally:
        writer.release()
    # OpenCV does not report a failure to write the last frames or the index.
    if not path.is_file() or read_container(path).truncated or len(_packet_times(path)) < written:
        raise failure


def _open(path: Path, settings: list[int] | None = None) -> cv2.VideoCapture:
    # The path must be absolute and exist, so that FFmpeg cannot interpret it as a URL.
    real = path.resolve(strict=True)
    if not real.is_file():
        raise VideoError(f"{path} is not a video file")
    return cv2.VideoCapture(str(real), cv2.CAP_FFMPEG, settings or [])


def _packet_times(path: Path) -> Array:
    """Return the stored frames' times in seconds, sorted. This is quick, as nothing is decoded."""
    capture, times = _open(path, _PACKETS_ONLY), []
    while capture.grab():
        times.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    return np.sort(times)


def _frame_rate(times: Array, stated: float) -> float:
    """Choose a constant frame rate that fits the frames' `times`.

    The `stated` rate is unreliable if the real rate varies: browser recordings state 1,000 fps.
    """
    gaps = np.diff(np.unique(times))
    if not len(gaps):
        return stated if 0 < stated <= _MAX_VARIABLE_RATE else _DEFAULT_RATE
    for rate in (stated, 1 / gaps.mean()):
        if abs((times - times[0]) * rate - np.arange(len(times))).max() < 1:
            break
    else:
        rate = min(1 / np.percentile(gaps, 2), _MAX_VARIABLE_RATE)
    # The rate is rounded because MPEG-4 stores it as a ratio of 16-bit integers.
    return max(round(float(rate), 2), 0.01)
