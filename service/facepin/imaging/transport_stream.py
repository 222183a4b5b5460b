"""Notices a cut in an MPEG transport stream (ISO/IEC 13818-1), such as a .ts or .m2ts file.

Such a file states no length. It is a series of 188-byte packets, each of which carries a piece of a
frame of video or sound. A cut shows if it falls inside a packet or a frame, but not between frames.
"""

import io
import mmap
import random
import re
import zlib

import cv2

# The distance between packets, and the offset of the first. Camcorders put 4 bytes before each.
_LAYOUTS = {188: 0, 192: 4}
_PACKET, _HEADER, _SYNC = 188, 4, b"G"
_TAIL_PACKETS = 50_000
_STARTS_FRAME, _HAS_ADAPTATION, _IS_KEYFRAME = 0x40, 0x20, 0x40
_VIDEO_FRAME = re.compile(rb"\0\0\x01[\xe0-\xef]")
_MPEG2_PICTURE = re.compile(rb"\0\0\x01\0.{4,9}\0\0\x01\xb5", re.DOTALL)
_MPEG2_SLICE_ROW = re.compile(rb"\0\0\x01([\x01-\xaf])")


def is_transport_stream_cut(data: mmap.mmap) -> bool:
    """Whether `data` is a transport stream that ends inside a packet or a frame."""
    for step, first in _LAYOUTS.items():
        if data[first : 4 * step : step] == _SYNC * 4:
            starts = range(first, len(data), step)[-_TAIL_PACKETS:]
            return bool(len(data) % step) or _ends_inside_frame(
                [data[at : at + _PACKET] for at in starts if data[at : at + 1] == _SYNC]
            )
    return False


def _ends_inside_frame(packets: list[bytes]) -> bool:
    streams: dict[int, list[list[bytes]]] = {}  # Each stream's frames, as lists of packets.
    for packet in packets:
        frames = streams.setdefault(_stream_id(packet), [])
        if packet[1] & _STARTS_FRAME:
            frames.append([])
        if frames and _payload([packet]):
            frames[-1].append(packet)
    for frames in filter(None, streams.values()):
        last = _payload(frames[-1])
        if last.startswith(b"\0\0\x01") and 6 + int.from_bytes(last[4:6]) > len(last):
            return True  # Sound states each frame's length, but video mostly states 0.
        # A frame's last packet is padded in its adaptation field, unless the data happens to fit.
        is_doubtful = _VIDEO_FRAME.match(last) and not _is_padded(frames[-1][-1])
        if is_doubtful and _is_picture_incomplete(packets, frames):
            return True
    return False


def _is_picture_incomplete(packets: list[bytes], frames: list[list[bytes]]) -> bool:
    """Whether the last of a video stream's `frames` lacks part of its picture."""
    if len(frames) > 1 and _MPEG2_PICTURE.search(_payload(frames[-2])):
        before, last = (_MPEG2_SLICE_ROW.findall(_payload(frame))[-1:] for frame in frames[-2:])
        return last < before
    if not hasattr(cv2, "IStreamReader"):  # Before 4.11, OpenCV cannot decode video in memory.
        return False
    # OpenCV hides decoding errors. But a decoder reads past the end of a frame only if the picture
    # is incomplete, so then the picture depends on which bytes are appended.
    end = frames[-1][-1]
    header = bytes([end[0], end[1] & 0x1F, end[2], 0x10 | (end[3] + 1) & 0x0F])
    keyframes = [at for at, frame in enumerate(frames) if frame and _is_keyframe(frame[0])]
    others = [packet for packet in packets if _stream_id(packet) != _stream_id(end)]
    video = [packet for frame in frames[max(keyframes, default=0) :] for packet in frame]
    tail = b"".join([*others[:100], *video, header])
    endings = (random.Random(seed).randbytes(_PACKET - _HEADER) for seed in range(3))
    return len({_checksum_of_pictures(tail + ending) for ending in endings}) > 1


def _checksum_of_pictures(data: bytes) -> int:
    checksum, stream = 0, io.BytesIO(data)
    capture = cv2.VideoCapture(stream, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])  # type: ignore[call-overload]
    while capture.grab():
        checksum = zlib.crc32(capture.retrieve()[1], checksum)
    capture.release()
    return checksum


def _stream_id(packet: bytes) -> int:
    return int.from_bytes(packet[1:3]) & 0x1FFF


def _is_padded(packet: bytes) -> bool:
    """Whether the adaptation field is there as padding, and not only for a flag or the clock."""
    return bool(packet[3] & _HAS_ADAPTATION and not (packet[4] and packet[5]))


def _is_keyframe(packet: bytes) -> bool:
    return bool(packet[3] & _HAS_ADAPTATION and packet[4] and packet[5] & _IS_KEYFRAME)


def _payload(packets: list[bytes]) -> bytes:
    """Join the packets' data, without their headers and adaptation fields."""
    return b"".join(
        packet[_HEADER + (1 + packet[4] if packet[3] & _HAS_ADAPTATION else 0) :]
        for packet in packets
    )
