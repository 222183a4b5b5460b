"""Cuts a rectangle out of a sequential JPEG's luma, as a smaller grey JPEG, without decoding it.

libjpeg must decode every block that comes before the last one needed. Finding where each block ends
takes about a quarter of that time, because one table lookup can skip several Huffman codes. The
rectangle's blocks are then copied bit for bit, so libjpeg gets exactly the same pixels from them.
Only their DC coefficients are coded anew, since each is stored as a difference from the last.

The terms are those of ITU-T T.81, annexes C and F. Anything unusual or damaged is left to libjpeg.
"""

from typing import Any

import numpy as np
from numba import types, uint64

from facepin.engine.jit import compiled_on_first_use, inlined, subroutine
from facepin.geometry import Array

# The new JPEG's DC table, as a DHT segment. It codes each size from 0 to 15 as itself, in 5 bits.
DC_TABLE = b"\xff\xc4\x00\x23\x00" + bytes([0, 0, 0, 0, 16, *[0] * 11, *range(16)])
_DC_CODE_BITS, _MAX_DC_SIZE = 5, 15

# A lookup table has three parts. An entry's low byte is the number of bits to skip, and 0 if there
# is no such code. Its high byte is a DC value's size, or the number of AC coefficients passed.
_INDEX_BITS = 11
_SHORT = 0  # One code, by the next `_INDEX_BITS` bits.
_SEVERAL = 1 << _INDEX_BITS  # As many AC codes as those bits hold.
_LONG = 2 << _INDEX_BITS  # One longer code, by how far the next 16 bits exceed `_FIRST_LONG`.
_FIRST_LONG = 0xF000  # Huffman codes count upwards, so the long ones are at the top of the range.
_TABLE_SIZE = _LONG + 0x10000 - _FIRST_LONG
_BLOCK = 64  # Coefficients in a block.
_MAX_RUN = 15  # In an entry of `_SEVERAL`, each code begins within this many coefficients.
_PADDING = 512  # More bytes than a block can have, so that bounds are checked once for each block.

_BYTES = types.Array(types.uint8, 1, "C", readonly=True)


def lookup_tables(definitions: tuple[bytes, ...]) -> Array | None:
    """Build the tables for luma DC, luma AC, chroma DC and chroma AC, or return None if invalid.

    Each definition is as in a DHT segment: 16 counts of codes by their length, then the symbols.
    """
    tables = np.zeros((4, _TABLE_SIZE), np.uint16)
    for index, definition in enumerate(definitions):
        if len(definition) < 16 or len(definition) != 16 + sum(definition[:16]):
            return None
        if not _fill_table(np.frombuffer(definition, np.uint8), index % 2 == 1, tables[index]):
            return None
    return tables


def cut_blocks(
    coded: memoryview, tables: Array, layout: tuple[int, ...], blocks: tuple[int, ...]
) -> bytes | None:
    """Return the compressed data of some luma blocks, or None if the data is damaged.

    Args:
        coded: A scan's compressed data, from its start or from just after an eighth restart marker.
        tables: From `lookup_tables`.
        layout: The minimum coded units in a row; a unit's luma blocks across, its luma blocks down
            and its chroma blocks; and the restart interval, or 0.
        blocks: The left, top, right and bottom of the rectangle, in luma blocks. The last two are
            exclusive.
    """
    left, top, right, bottom = blocks
    stream = np.empty(len(coded) + _PADDING, np.uint8)
    # A block's new DC code and value take under 3 bytes, and the rest of it is copied.
    words = np.empty((len(coded) + 3 * (right - left) * (bottom - top)) // 4 + 2, np.uint32)
    row = np.empty((layout[2], layout[0] * layout[1], 3), np.int64)
    size = _cut(np.frombuffer(coded, np.uint8), tables, layout, blocks, stream, row, words)
    if size < 0:
        return None
    del stream
    return words[: size // 4 + 1].astype(">u4").tobytes()[:size].replace(b"\xff", b"\xff\x00")


@compiled_on_first_use((_BYTES, types.boolean, types.uint16[::1]))
def _fill_table(definition: Array, is_ac: bool, table: Array) -> bool:
    code, at = 0, 16  # `code` is left-aligned in 16 bits, and `at` is the next symbol's index.
    for length in range(1, 17):
        for _ in range(definition[length - 1]):
            run, size, span = definition[at] >> 4, definition[at] & 15, 1 << (16 - length)
            if code + span > 0xFFFF or (run and not is_ac):
                return False
            # An AC symbol of size 0 ends the block, unless it stands for a run of 16 zeros.
            passed = run + 1 if size or run == 15 else _BLOCK
            entry = length + size | (passed if is_ac else size) << 8
            if length <= _INDEX_BITS:
                first, count = _SHORT + (code >> (16 - _INDEX_BITS)), span >> (16 - _INDEX_BITS)
            else:
                first, count = _LONG + code - _FIRST_LONG, span if code >= _FIRST_LONG else 0
            for index in range(first, first + count):
                table[index] = entry
            code, at = code + span, at + 1
    for index in range(_SEVERAL if is_ac else 0):
        bits = passed = 0
        while bits < _INDEX_BITS and passed <= _MAX_RUN:
            # The bits beyond the index are unknown. A code counts only if they make no difference.
            lowest, unknown = (index << bits) & (_SEVERAL - 1), (1 << bits) - 1
            entry = table[_SHORT + lowest]
            if not entry or entry != table[_SHORT + lowest + unknown]:
                break
            bits, passed = bits + (entry & 255), passed + (entry >> 8)
        table[_SEVERAL + index] = bits | passed << 8
    return True


@inlined
def _word_at(octets: Array, offset: Any) -> Any:
    """Return eight bytes as a big-endian number. The compiler makes this one load."""
    word = uint64(0)
    for index in range(8):
        word = word << 8 | uint64(octets[uint64(offset) + uint64(index)])
    return word


@inlined
def _bits_at(stream: Array, position: int) -> Any:
    """Return at least 57 bits from this bit position on, left-aligned in 64."""
    return _word_at(stream, position >> 3) << (position & 7)


@subroutine
def _unstuff(coded: Array, keep_restarts: bool, stream: Array) -> int:
    """Copy the data up to its closing marker, without the zero after each 0xFF. Return its size."""
    ones, read, size = uint64(0x0101010101010101), 0, 0
    while read < len(coded):
        if read + 8 <= len(coded):
            word = _word_at(coded, read)
            if not (~word - ones) & word & ones << 7:  # None of the eight bytes is 0xFF.
                for index in range(8):
                    stream[uint64(size) + uint64(index)] = word >> (56 - 8 * index)
                read, size = read + 8, size + 8
                continue
        while read < len(coded) and coded[read] != 0xFF:
            stream[size] = coded[read]
            read, size = read + 1, size + 1
        if read + 1 >= len(coded):
            break
        following = coded[read + 1]
        if following and not (keep_restarts and following >> 3 == 0xD0 >> 3):
            break
        stream[size], stream[size + 1] = 0xFF, following
        read, size = read + 2, size + (2 if following else 1)
    return size


@inlined
def _one_code(tables: Array, table: int, bits: Any) -> int:
    entry, code = tables[table, bits >> (64 - _INDEX_BITS)], np.int64(bits >> 48)
    if not entry and code >= _FIRST_LONG:
        entry = tables[table, _LONG + code - _FIRST_LONG]
    return int(entry)


@inlined
def _skip_block(stream: Array, tables: Array, dc_table: int, position: int) -> tuple[int, int, int]:
    """Return a block's DC difference, and the positions where its AC codes start and end.

    The end is beyond the stream's if a code is invalid.
    """
    bits = _bits_at(stream, position)
    entry = _one_code(tables, dc_table, bits)
    length, size = entry & 255, entry >> 8
    value: Any = np.int64(bits >> 1 >> (63 - length)) & ((1 << size) - 1)
    difference = value if 2 * value >= 1 << size else value + 1 - (1 << size)
    start = position = position + length
    bits, passed = bits << length, 1
    while entry and passed < _BLOCK:
        # Loading before the lookup, and not after it, lets the CPU do both at once.
        ahead = _bits_at(stream, position)
        entry = int(tables[dc_table + 1, uint64(_SEVERAL) + (bits >> (64 - _INDEX_BITS))])
        if not entry or passed + _MAX_RUN >= _BLOCK:
            entry = _one_code(tables, dc_table + 1, bits)
        length = entry & 63
        bits, position, passed = ahead << length, position + length, passed + (entry >> 8)
    return difference, start, position if entry else 8 * len(stream)


@inlined
def _write(words: Array, written: int, pending: int, value: Any, length: int) -> tuple[int, int]:
    """Append up to 32 bits. `written` counts all bits, and `pending` holds the latest ones."""
    pending, total = pending << length | value, (written & 31) + length
    # The word is stored even if it is not yet full, which is quicker than a branch. Bits that spill
    # over into the next word are stored by the next call.
    words[uint64(written >> 5)] = pending << (63 - total) >> 31
    return written + length, pending


@compiled_on_first_use(
    (
        _BYTES,
        types.uint16[:, ::1],
        types.UniTuple(types.int64, 5),
        types.UniTuple(types.int64, 4),
        types.uint8[::1],
        types.int64[:, :, ::1],
        types.uint32[::1],
    )
)
def _cut(
    coded: Array,
    tables: Array,
    layout: tuple[int, ...],
    blocks: tuple[int, ...],
    stream: Array,
    row: Array,
    words: Array,
) -> int:
    """Write the rectangle's blocks to `words`, and return their size in bytes, or -1.

    `stream` and `row` are scratch space. For each luma block in one row of units, `row` gets the DC
    coefficient and the positions where the AC codes start and end.
    """
    units_across, across, down, chroma_blocks, interval = layout
    left, top, right, bottom = blocks
    end = 8 * _unstuff(coded, interval > 0, stream)
    position = dc = last_dc = written = pending = units = restarts = 0
    for first_y in range(0, bottom, down):
        for unit in range(units_across):
            if interval and units == interval:
                position = (position + 7) // 8 * 8 + 16
                if np.int64(_bits_at(stream, position - 16) >> 48) != 0xFFD0 + restarts % 8:
                    return -1
                dc, units, restarts = 0, 0, restarts + 1
            units += 1
            for block in range(across * down + chroma_blocks):
                is_luma = block < across * down
                table = 0 if is_luma else 2
                difference, start, position = _skip_block(stream, tables, table, position)
                if position > end:
                    return -1
                if is_luma:  # `across` is 1 or 2.
                    y, x = block >> (across - 1), unit * across + (block & (across - 1))
                    dc += difference
                    row[y, x, 0], row[y, x, 1], row[y, x, 2] = dc, start, position
        for y in range(max(top - first_y, 0), min(bottom - first_y, down)):
            for x in range(left, right):
                difference, last_dc = row[y, x, 0] - last_dc, row[y, x, 0]
                if abs(difference) >> _MAX_DC_SIZE:
                    return -1
                size = 0
                for bit in range(_MAX_DC_SIZE):
                    size += abs(difference) >> bit > 0
                value = size << size | (difference - (difference < 0)) & ((1 << size) - 1)
                written, pending = _write(words, written, pending, value, _DC_CODE_BITS + size)
                for start in range(row[y, x, 1], row[y, x, 2], 32):
                    length = min(row[y, x, 2] - start, 32)
                    value = np.int64(_bits_at(stream, start) >> (64 - length))
                    written, pending = _write(words, written, pending, value, length)
    _write(words, written, pending, 0xFF, 8)  # The last byte is padded with ones.
    return (written + 7) // 8
