"""Working on a few rows at a time, so that a large image's temporary copies stay small."""

from collections.abc import Iterator

_BAND_PIXELS = 2**18


def bands(height: int, width: int) -> Iterator[slice]:
    rows = max(1, _BAND_PIXELS // width)
    return (slice(top, min(top + rows, height)) for top in range(0, height, rows))
