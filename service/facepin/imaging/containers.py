"""What a video's container says of it, and OpenCV does not pass on."""

import math
import mmap
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_MATROSKA = b"\x1a\x45\xdf\xa3"
_SEGMENT, _CLUSTER, _POSE_YAW = 0x18538067, 0x1F43B675, 0x7673
_PATH_TO_POSE = (_SEGMENT, 0x1654AE6B, 0xAE, 0xE0, 0x7670)  # Tracks, TrackEntry, Video, Projection
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_DATA = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")
_OGG_FIRST_PAGE, _OGG_LAST_PAGE = 2, 4
_PACK, _END_OF_PROGRAM = 0xBA, 0xB9
_PADDING = re.compile(rb"\0+(?=\0\0\x01)")  # A Video CD has some between its packets.
_TRANSPORT_PACKETS = {188: 0, 192: 4}  # Each length, and where it has a G. Camcorders write 192.


@dataclass(slots=True)
class Container:
    truncated: bool = False
    """The file ends before a part whose length it states."""
    mirrored: bool = False
    duration: float = math.inf
    """Seconds of video that are shown. A trimmed MP4 keeps frames beyond them."""
    has_empty_frames: bool = False
    """Ogg's Theora stores nothing for a frame that repeats the last, and OpenCV fails on those."""


def read_container(path: Path) -> Container:
    """Read the structure of a file, if it is of a kind that states the lengths of its parts."""
    found = Container()
    if not path.stat().st_size:
        return Container(truncated=True)
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        suppress(struct.error, IndexError),  # A header is cut or broken: keep what came before.
    ):
        if data[4:8] in _MP4_FIRST_BOXES:
            _read_mp4(data, found)
        elif data[:4] == _MATROSKA:
            _read_matroska(data, found)
        elif data[:4] == b"RIFF":
            _read_avi(data, found)
        elif data[:3] == b"FLV":
            found.truncated = _is_flv_cut(data)
        elif data[:16] == _ASF_HEADER:
            found.truncated = _is_asf_cut(data)
        elif data[:4] == b"OggS":
            found.truncated, found.has_empty_frames = _is_ogg_cut(data), True
        elif data[:4] == bytes([0, 0, 1, _PACK]):
            found.truncated = _is_program_stream_cut(data)
        else:
            found.truncated = any(
                data[start : 4 * length : length] == b"GGGG" and len(data) % length
                for length, start in _TRANSPORT_PACKETS.items()
            )
    return found


def _read_mp4(data: mmap.mmap, found: Container) -> None:
    """ISO/IEC 14496-12: boxes, each with its length and kind."""
    position, ticks_per_second, seen_video = 0, 0, False
    while position < len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        body = position + 8
        if length == 1:
            (length,), body = struct.unpack_from(">Q", data, body), body + 8
        if length < 8:  # It runs to the end of the file.
            return
        # Some cameras append data of their own, which is no box.
        found.truncated |= position + length > len(data) and kind in (b"mdat", b"moov", b"moof")
        if kind == b"mvhd":
            (ticks_per_second,) = struct.unpack_from(">20xI" if data[body] else ">12xI", data, body)
        elif kind == b"tkhd" and not seen_video:
            layout = (">28xQ" if data[body] else ">20xI") + "16x2i4x2i16xI"
            ticks, a, b, c, d, width = struct.unpack_from(layout, data, body)
            if seen_video := width > 0:
                found.mirrored = a * d < b * c
                found.duration = ticks / ticks_per_second if ticks * ticks_per_second else math.inf
        elif kind == b"moof":  # The track's header counts only the frames before the fragments.
            found.duration = math.inf
        position = body if kind in (b"moov", b"trak") else position + length


def _read_matroska(data: mmap.mmap, found: Container) -> None:
    """RFC 8794: elements, each with its id and length as numbers of one to eight bytes."""
    position = end = 0
    while position < (end or len(data)) and data[position]:
        middle = position + 9 - data[position].bit_length()
        body = middle + 9 - data[middle].bit_length()
        unknown = 2 ** (7 * (body - middle)) - 1  # A live recording cannot state its lengths.
        kind = int.from_bytes(data[position:middle])
        length = int.from_bytes(data[middle:body]) & unknown
        if length != unknown:
            found.truncated |= body + length > len(data) and (kind == _SEGMENT or not end)
            end = body + length if kind == _SEGMENT else end
        if kind == _POSE_YAW and length:
            (yaw,) = struct.unpack_from(">f" if length == 4 else ">d", data, body)
            found.mirrored = abs(yaw) == 180
        if kind == _CLUSTER and end:
            return
        position = body if kind in _PATH_TO_POSE or length == unknown else body + length


def _read_avi(data: mmap.mmap, found: Container) -> None:
    """One RIFF chunk for each gigabyte."""
    position = 0
    while data[position : position + 4] == b"RIFF":
        (length,) = struct.unpack_from("<I", data, position + 4)
        found.truncated |= length != 2**32 - 1 and position + 8 + length > len(data)
        position += 8 + length + length % 2


def _is_flv_cut(data: mmap.mmap) -> bool:
    """Tags with their lengths. The first may state the file's size, which shows any cut."""
    position = int.from_bytes(data[5:9]) + 4
    first_end = position + 11 + int.from_bytes(data[position + 1 : position + 4])
    # Tools that edit the first tag leave the size a little out.
    if (key := data.find(b"\0\x08filesize\0", position, first_end - 8)) > 0:
        (stated,) = struct.unpack(">d", data[key + 11 : key + 19].ljust(8))
        if stated > len(data) + first_end:
            return True
    while position < len(data) and data[position] in (8, 9, 18):  # Sound, picture or metadata.
        position += 15 + int.from_bytes(data[position + 1 : position + 4])
    return position > len(data) + 4  # Some writers leave out the last tag's trailer.


def _is_asf_cut(data: mmap.mmap) -> bool:
    """WMV: a header, then the data with its length. A live recording states that of no packets."""
    start = int.from_bytes(data[16:24], "little")
    length = int.from_bytes(data[start + 16 : start + 24], "little")
    return data[start : start + 16] == _ASF_DATA and start + length > len(data)


def _is_ogg_cut(data: mmap.mmap) -> bool:
    """RFC 3533: pages with their lengths, of which each stream's first and last are marked."""
    position = unfinished = 0
    while data[position : position + 4] == b"OggS" and position + 27 <= len(data):
        flags, body = data[position + 5], position + 27 + data[position + 26]
        unfinished += bool(flags & _OGG_FIRST_PAGE) - bool(flags & _OGG_LAST_PAGE)
        position = body + sum(data[position + 27 : body])
    return position > len(data) or unfinished > 0


def _is_program_stream_cut(data: mmap.mmap) -> bool:
    """MPG and VOB (ISO/IEC 13818-1): packets with their lengths, between the headers of packs."""
    position = 0
    while position < len(data) and b"\0\0\1".startswith(data[position : position + 3]):
        head = data[position : position + 14].ljust(14, b"\0")
        if head[3] == _PACK:
            position += 14 + head[13] % 8 if head[4] >> 6 else 12  # MPEG-2, or MPEG-1
        else:
            position += 4 if head[3] == _END_OF_PROGRAM else 6 + int.from_bytes(head[4:6])
        if padding := _PADDING.match(data, position):
            position = padding.end()
    return position > len(data)
