"""Reads facts from a video's container that OpenCV does not report, such as a truncation.

OpenCV's frame count cannot reveal a truncated file. FFmpeg estimates it from the duration, so it is
too high for a whole file with a variable frame rate or a longer sound track. For a truncated Ogg or
MPEG file it counts only what is left, and for a truncated WMV file it is undefined.
"""

import math
import mmap
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from facepin.imaging.transport_stream import is_transport_stream_cut

_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_MATROSKA = b"\x1a\x45\xdf\xa3"
_SEGMENT, _CLUSTER, _POSE_YAW = 0x18538067, 0x1F43B675, 0x7673
# The elements that enclose the yaw: Segment, Tracks, TrackEntry, Video and Projection.
_PATH_TO_POSE = (_SEGMENT, 0x1654AE6B, 0xAE, 0xE0, 0x7670)
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_DATA = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")
_OGG_FIRST_PAGE, _OGG_LAST_PAGE = 2, 4
_PACK, _END_OF_PROGRAM = 0xBA, 0xB9
# A Video CD has runs of zeros between the packets of its program stream.
_PADDING = re.compile(rb"\0+(?=\0\0\x01)")


@dataclass(slots=True)
class ContainerInfo:
    truncated: bool = False
    """The file ends before the end of one of its parts."""
    mirrored: bool = False
    duration: float = math.inf
    """The seconds of video that a player shows. A trimmed MP4 stores more frames after them."""
    has_empty_frames: bool = False
    """Theora stores a repeated frame as an empty packet, which OpenCV reports as a failed read."""
    is_partly_fragmented: bool = False
    """An MP4's header lists its first frames, and fragments hold the rest."""


def read_container(path: Path) -> ContainerInfo:
    """Parse a video file's structure. An unknown kind of container gets the default values."""
    info = ContainerInfo()
    if not path.stat().st_size:
        return ContainerInfo(truncated=True)
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        suppress(struct.error, IndexError),  # Stop at a damaged header, and keep what is known.
    ):
        if data[4:8] in _MP4_FIRST_BOXES:
            _read_mp4(data, info)
        elif data[:4] == _MATROSKA:
            _read_matroska(data, info)
        elif data[:4] == b"RIFF":
            info.truncated = _is_avi_cut(data)
        elif data[:3] == b"FLV":
            info.truncated = _is_flv_cut(data)
        elif data[:16] == _ASF_HEADER:
            info.truncated = _is_asf_cut(data)
        elif data[:4] == b"OggS":
            info.truncated, info.has_empty_frames = _is_ogg_cut(data), True
        elif data[:4] == bytes([0, 0, 1, _PACK]):
            info.truncated = _is_program_stream_cut(data)
        else:
            info.truncated = is_transport_stream_cut(data)
    return info


def _read_mp4(data: mmap.mmap, info: ContainerInfo) -> None:
    """Walk the boxes of an MP4 or MOV file (ISO/IEC 14496-12). Each starts with its length."""
    position, ticks_per_second, seen_video, first_data_box = 0, 0, False, None
    while position < len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        body = position + 8
        if length == 1:
            (length,), body = struct.unpack_from(">Q", data, body), body + 8
        if length < 8:  # A length of 0 means that the box extends to the end of the file.
            return
        # Only known box types count, because some cameras append data that is not a valid box.
        info.truncated |= position + length > len(data) and kind in (b"mdat", b"moov", b"moof")
        if kind in (b"mdat", b"moof"):
            first_data_box = first_data_box or kind
        if kind == b"mvhd":
            (ticks_per_second,) = struct.unpack_from(">20xI" if data[body] else ">12xI", data, body)
        elif kind == b"tkhd" and not seen_video:
            layout = (">28xQ" if data[body] else ">20xI") + "16x2i4x2i16xI"
            ticks, a, b, c, d, width = struct.unpack_from(layout, data, body)
            if seen_video := width > 0:
                info.mirrored = a * d < b * c
                info.duration = ticks / ticks_per_second if ticks * ticks_per_second else math.inf
        elif kind == b"moof":  # In a fragmented file, the track's duration omits the fragments.
            info.duration, info.is_partly_fragmented = math.inf, first_data_box == b"mdat"
        position = body if kind in (b"moov", b"trak") else position + length


def _read_matroska(data: mmap.mmap, info: ContainerInfo) -> None:
    """Walk a Matroska or WebM file's elements (RFC 8794). Ids and lengths take 1 to 8 bytes."""
    position = end = 0
    while position < (end or len(data)) and data[position]:
        middle = position + 9 - data[position].bit_length()
        body = middle + 9 - data[middle].bit_length()
        # A length with all bits set means "unknown", as written during a live recording.
        unknown = 2 ** (7 * (body - middle)) - 1
        kind = int.from_bytes(data[position:middle])
        length = int.from_bytes(data[middle:body]) & unknown
        if length != unknown:
            info.truncated |= body + length > len(data) and (kind == _SEGMENT or not end)
            end = body + length if kind == _SEGMENT else end
        if kind == _POSE_YAW and length:
            (yaw,) = struct.unpack_from(">f" if length == 4 else ">d", data, body)
            info.mirrored = abs(yaw) == 180
        if kind == _CLUSTER and end:
            return
        position = body if kind in _PATH_TO_POSE or length == unknown else body + length


def _is_avi_cut(data: mmap.mmap) -> bool:
    """Walk an AVI file's RIFF chunks, one for each gigabyte. A length of 2^32 - 1 is unknown."""
    position = length = 0
    while data[(start := position + length % 2) : start + 4] == b"RIFF":
        (length,) = struct.unpack_from("<I", data, start + 4)
        position = start + 8 + length
    return position > len(data) and length != 2**32 - 1


def _is_flv_cut(data: mmap.mmap) -> bool:
    """Walk an FLV file's tags. The first may state the file's size, which reveals any cut."""
    position = int.from_bytes(data[5:9]) + 4
    first_end = position + 11 + int.from_bytes(data[position + 1 : position + 4])
    # Metadata editors resize the first tag but keep the stated size, so allow for that tag.
    if (key := data.find(b"\0\x08filesize\0", position, first_end - 8)) > 0:
        (stated,) = struct.unpack(">d", data[key + 11 : key + 19].ljust(8))
        if stated > len(data) + first_end:
            return True
    while position < len(data) and data[position] in (8, 9, 18):  # Audio, video or script tags.
        position += 15 + int.from_bytes(data[position + 1 : position + 4])
    return position > len(data) + 4  # Some writers omit the 4-byte size after the last tag.


def _is_asf_cut(data: mmap.mmap) -> bool:
    """Check the stated length of a WMV file's data object, which follows the header object."""
    start = int.from_bytes(data[16:24], "little")
    length = int.from_bytes(data[start + 16 : start + 24], "little")
    return data[start : start + 16] == _ASF_DATA and start + length > len(data)


def _is_ogg_cut(data: mmap.mmap) -> bool:
    """Walk an Ogg file's pages (RFC 3533). Every stream that begins must have a last page."""
    position = unfinished = 0
    while data[position : position + 4] == b"OggS" and position + 27 <= len(data):
        flags, body = data[position + 5], position + 27 + data[position + 26]
        unfinished += bool(flags & _OGG_FIRST_PAGE) - bool(flags & _OGG_LAST_PAGE)
        position = body + sum(data[position + 27 : body])
    return position > len(data) or unfinished > 0


def _is_program_stream_cut(data: mmap.mmap) -> bool:
    """Walk the pack headers and packets of an MPG or VOB file (ISO/IEC 13818-1)."""
    position = 0
    while position < len(data) and b"\0\0\1".startswith(data[position : position + 3]):
        head = data[position : position + 14].ljust(14, b"\0")
        if head[3] == _PACK:
            # A pack header has 14 bytes plus stuffing in MPEG-2, and 12 bytes in MPEG-1.
            position += 14 + head[13] % 8 if head[4] >> 6 else 12
        else:
            position += 4 if head[3] == _END_OF_PROGRAM else 6 + int.from_bytes(head[4:6])
        if padding := _PADDING.match(data, position):
            position = padding.end()
    return position > len(data)
