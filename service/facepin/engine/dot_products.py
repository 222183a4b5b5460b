"""The innermost loop of an int8 convolution, in the byte instructions that x86 CPUs have for it.

LLVM does not find these by itself. Each multiplies four unsigned bytes by four signed ones, and
adds the products to a 32-bit sum. Arrays are indexed as if flat, and without bounds checks.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from facepin.engine.cpu import FEATURES
from facepin.engine.simd import LANES, address_of, call, repeat

QUAD = 4
"""The number of bytes in one dot product."""
PIXELS, MOST_VECTORS = 4, 3
"""A tile is the part of a layer's output that is summed in registers at one time: PIXELS pixels
by up to MOST_VECTORS vectors of channels."""

_INT, _SHORT, _BYTE = ir.IntType(32), ir.IntType(16), ir.IntType(8)
IS_SUPPORTED = "+avx2" in FEATURES
_BITS = 512 if "+avx512bw" in FEATURES else 256
_HAS_VNNI = ("+avx512vnni" if _BITS == 512 else "+avxvnni") in FEATURES
_SUMS = ir.VectorType(_INT, _BITS // 32)
VECTORS = MOST_VECTORS if _BITS == 512 else 1
"""The number of vectors of channels in a tile that this CPU's registers can hold."""


def _add_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    if _HAS_VNNI:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{_BITS}", _SUMS, [sums, unsigned, signed])
    # These instructions add pairs of products in 16 bits. Weights stay within 64 so that they fit.
    first, second = (
        ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
        if _BITS == 512
        else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
    )
    octets, shorts = ir.VectorType(_BYTE, _BITS // 8), ir.VectorType(_SHORT, _BITS // 16)
    factors = [builder.bitcast(each, octets) for each in (unsigned, signed)]
    pairs = call(builder, f"llvm.x86.{first}", shorts, factors)
    ones = shorts([1] * shorts.count)
    return builder.add(sums, call(builder, f"llvm.x86.{second}", _SUMS, [pairs, ones]))


def _emit_tile(registers: int, context: Any, builder: Any, signature: Any, args: Any) -> None:
    if not IS_SUPPORTED:
        return
    maps, corners, _, weights, bias, out = zip(signature.args, args, strict=True)
    index = context.get_value_type(types.intp)

    def read(array: Any, at: Any, kind: Any) -> Any:
        pointer = address_of(context, builder, array[0], array[1], at, kind)
        return builder.load(pointer, align=1, typ=kind)

    rows, row_step, quads = cgutils.unpack_tuple(builder, args[2])
    starts = [read(corners, index(pixel), index) for pixel in range(PIXELS)]
    first = [read(bias, index(at * _SUMS.count), _SUMS) for at in range(registers)]
    sums = [[cgutils.alloca_once_value(builder, each) for each in first] for _ in starts]
    cursor = cgutils.alloca_once_value(builder, index(0))
    with cgutils.for_range(builder, rows) as row, cgutils.for_range(builder, quads) as quad:
        filters = []
        for _ in range(registers):
            filters.append(read(weights, builder.load(cursor), _SUMS))
            builder.store(builder.add(builder.load(cursor), index(_BITS // 8)), cursor)
        within = builder.add(builder.mul(row.index, row_step), builder.mul(quad.index, index(QUAD)))
        for start, slots in zip(starts, sums, strict=True):
            levels = repeat(builder, read(maps, builder.add(start, within), _INT), _SUMS.count)
            for slot, each in zip(slots, filters, strict=True):
                builder.store(_add_products(builder, builder.load(slot), levels, each), slot)
    for pixel, slots in enumerate(sums):
        for at, slot in enumerate(slots):
            place = index(pixel * MOST_VECTORS * LANES + at * _SUMS.count)
            target = address_of(context, builder, *out, place, _SUMS)
            builder.store(builder.load(slot), target, align=1)


def _tile(vectors: int) -> Any:
    emit = partial(_emit_tile, min(vectors, VECTORS) * LANES // _SUMS.count)

    @intrinsic
    def tile(
        _: Any, maps: Any, corners: Any, window: Any, weights: Any, bias: Any, out: Any
    ) -> Any:
        return types.void(maps, corners, window, weights, bias, out), emit

    return tile


tile_of_one, tile_of_two, tile_of_three = map(_tile, (1, 2, 3))
"""Each takes `(maps, corners, window, weights, bias, out)`, and writes a tile's sums to `out`.

`corners` are where the pixels' windows begin in the uint8 `maps`. `window` is their rows, the
bytes from one to the next, and the quads in each. `weights` are (rows, quads, channels, QUAD).
`out` is (PIXELS, MOST_VECTORS x LANES).
"""
