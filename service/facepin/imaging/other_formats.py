"""Every format but JPEG. Pillow reads the headers, and the pixels except where it falls short."""

import io
import re
import zlib
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from typing import Any

import cv2
import numpy as np
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    TiffTags,
    WebPImagePlugin,
)
from PIL.ImageFile import ImageFile

from facepin.errors import (
    FacepinError,
    LimitError,
    MissingExtraError,
    UnsupportedImageError,
)
from facepin.geometry import Array, Pixels
from facepin.imaging.bands import bands
from facepin.imaging.colour import MAX_PROFILE_BYTES, profile_of_primaries
from facepin.imaging.header import ImageHeader, ImageLimits, check_size, damaged
from facepin.imaging.orientation import (
    ORIENTATION_TAG,
    turned_size,
    upright_view,
    valid_orientation,
)

TURNED_BY_DECODER = frozenset({"TIFF", "HEIC"})
MAX_PNG_CHUNKS = 100_000

# Each format gets its own reader and no other, whatever plugins the process has registered.
_READERS: dict[str, type[ImageFile]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "GIF": GifImagePlugin.GifImageFile,
    "AVIF": AvifImagePlugin.AvifImageFile,
    "PNM": PpmImagePlugin.PpmImageFile,
}
_BMP_RUN_LENGTH = (1, 2)
_SENSOR_DEPTHS = (8, 10, 12, 14, 16)
_PNG_METADATA = frozenset(b"IHDR PLTE tRNS eXIf tEXt zTXt iTXt IEND".split())
_PNG_PIXELS = frozenset({b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"})
_PNG_DEPTH_AT = 24
_TAG = ExifTags.Base
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _SEPARATE_PLANES, _PREMULTIPLIED = 0, 1, 2, (1,)
_PLANE_TAGS = (_TAG.StripOffsets, _TAG.StripByteCounts, _TAG.TileOffsets, _TAG.TileByteCounts)
_LAYOUT_TAGS = (
    *(_TAG.ImageWidth, _TAG.ImageLength, _TAG.Compression, _TAG.Predictor, _TAG.Orientation),
    *(_TAG.RowsPerStrip, _TAG.TileWidth, _TAG.TileLength),
)
_HEIF_PRIMARIES = re.compile(rb"colrnclx\x00(.)", re.DOTALL)
_HEIF_METADATA_BYTES = 2**16

# Callers run one image a core.
AvifImagePlugin.DEFAULT_MAX_THREADS = 1


def read_other_header(data: bytes, format_name: str, limits: ImageLimits) -> ImageHeader:
    """The header of an image of that format, checked against `limits`."""
    profile = b""
    if format_name == "PNG":  # Pillow would decode all the pixels to reach EXIF that follows them.
        chunks = _png_chunks(data)
        data, profile = _png_with(data, chunks, _PNG_METADATA), _png_profile(dict(chunks))
    elif format_name in ("HEIC", "AVIF"):
        primaries = _HEIF_PRIMARIES.search(data, 0, _HEIF_METADATA_BYTES)
        profile = profile_of_primaries(ord(primaries[1])) if primaries else b""
    with _opened(data, format_name) as image:
        check_size(*image.size, limits)
        orientation = _heic_orientation(image) if format_name == "HEIC" else _orientation(image)
        turn = 1 if format_name in TURNED_BY_DECODER else orientation
        if isinstance(embedded := image.info.get("icc_profile"), bytes):
            profile = embedded or profile
        size, stored = turned_size(*image.size, turn), _pixel_bytes(image, data)
        return ImageHeader(format_name, *size, orientation, profile=profile, pixel_bytes=stored)


def decode_other(data: bytes, format_name: str, colour: bool) -> Pixels:
    """The first frame, or a HEIC file's primary one, on a white background."""
    if format_name == "PNG":  # libpng would print its complaints about the other chunks.
        data = _png_with(data, _png_chunks(data), _PNG_PIXELS)
    with _opened(data, format_name) as image:
        # OpenCV stands in where Pillow pads a PNG that is short of rows, keeps four copies of a
        # WebP, or reads in Python and so holds up every other thread.
        if format_name == "PNG":
            pixels = _decode_png(data, image)
        elif format_name == "WEBP":
            pixels = _flattened(_through_opencv(data, image))
        elif format_name == "PNM":
            pixels = _decode_pnm(data, image)
        elif format_name == "BMP" and image.info["compression"] in _BMP_RUN_LENGTH:
            pixels = _through_opencv(data, image)
        elif isinstance(image, TiffImagePlugin.TiffImageFile):
            pixels = _decode_tiff(data, image)
        else:
            pixels = _to_8_bits(_through_pillow(image))
    if colour == (pixels.ndim == 3):
        return pixels
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if colour else cv2.COLOR_RGB2GRAY))


@contextmanager
def _opened(data: bytes, format_name: str) -> Iterator[ImageFile]:
    reader = _heic_reader() if format_name == "HEIC" else _READERS[format_name]
    try:
        with reader(io.BytesIO(data)) as image:
            yield image
    except FacepinError:
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"the {format_name} image has too many pixels: {error}") from None
    except Exception as error:  # On damaged files the decoders raise a dozen kinds.
        if "unknown pixel mode" in str(error):
            raise UnsupportedImageError(
                f"the {format_name} image is truncated, or its kind of samples is not supported: "
                "use grey, RGB or CMYK, of 8 or 16 bits"
            ) from None
        raise damaged(format_name, str(error).strip()[:200]) from None


def _heic_reader() -> type[ImageFile]:
    try:
        import pillow_heif
    except ImportError:
        raise UnsupportedImageError(MissingExtraError("reading HEIC", "heic")) from None
    pillow_heif.options.DECODE_THREADS = 1
    return pillow_heif.HeifImageFile


def _pixel_bytes(image: ImageFile, data: bytes) -> int:
    """Grey counts as colour, and samples whose depth Pillow does not tell as deep."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        bits = image.tag_v2.get(_TAG.BitsPerSample, (1,))[0]
    elif image.format == "PNG":
        bits = data[_PNG_DEPTH_AT]
    else:
        bits = image.info.get("bit_depth", 16 if image.format in ("AVIF", "PPM") else 8)
    has_fourth = image.has_transparency_data or len(image.getbands()) > 3
    if image.info.get("chroma") == 420 and not has_fourth:  # A phone's HEIC, of 10 bits too.
        return 3
    return (4 if has_fourth else 3) * (2 if bits > 8 else 1)


def _orientation(image: ImageFile) -> int:
    try:
        # The base class's method, as PNG's own would look for the pixels.
        return valid_orientation(Image.Image.getexif(image).get(ORIENTATION_TAG))
    except Exception:  # Broken metadata does not spoil the picture.
        return 1


def _heic_orientation(image: Any) -> int:
    """What the rotation and mirror boxes add up to. They alone turn a HEIC; its EXIF does not."""
    stored = turned = np.arange(4, dtype=np.uint8).reshape(2, 2)
    for kind, value, *_ in image._heif_file[image.tell()]._c_image.transformations:
        if kind == "irot":
            turned = np.rot90(turned, value // 90)
        elif kind == "imir":
            turned = np.flip(turned, value)
    return next(turn for turn in range(1, 9) if (upright_view(stored, turn) == turned).all())


def _png_chunks(data: bytes) -> list[tuple[bytes, memoryview]]:
    """Each chunk's kind, and its bytes from length to checksum."""
    view, chunks, position = memoryview(data), [], 8
    for _ in range(MAX_PNG_CHUNKS):
        kind = data[position + 4 : position + 8]
        end = position + 12 + int.from_bytes(data[position : position + 4])
        if end > len(data):
            raise damaged("PNG", "it has no end marker")
        chunks.append((kind, view[position:end]))
        if kind == b"IEND":
            return chunks
        position = end
    raise LimitError(f"the PNG has too many chunks; the limit is {MAX_PNG_CHUNKS:,}")


def _png_with(data: bytes, chunks: list[tuple[bytes, memoryview]], kinds: Set[bytes]) -> bytes:
    return b"".join([data[:8], *(chunk for kind, chunk in chunks if kind in kinds)])


def _png_profile(chunks: dict[bytes, memoryview]) -> bytes:
    """Read here, since Pillow refuses the whole image over a broken or large profile."""
    if b"iCCP" in chunks:
        packed = bytes(chunks[b"iCCP"][8:-4]).partition(b"\0")[2][1:]
        with suppress(zlib.error):
            return zlib.decompressobj().decompress(packed, MAX_PROFILE_BYTES)
    return profile_of_primaries(chunks[b"cICP"][8]) if b"cICP" in chunks else b""


def _decode_png(data: bytes, image: ImageFile) -> Pixels:
    samples = _through_opencv(data, image)
    if samples.ndim == 2 and image.has_transparency_data:  # OpenCV ignores a transparent grey.
        # Under 8 bits, OpenCV has stretched the samples.
        stretch = max(255 // (2 ** data[_PNG_DEPTH_AT] - 1), 1)
        hidden = samples == min(image.info["transparency"] * stretch, np.iinfo(samples.dtype).max)
        return np.where(hidden, np.uint8(255), _to_8_bits(samples))
    return _flattened(samples)


def _decode_pnm(data: bytes, image: ImageFile) -> Pixels:
    """The header says which value is white. Cameras write 65,535 whatever their depth."""
    codec, _, _, settings = image.tile[0]
    white = settings[-1] if isinstance(settings, tuple) and image.mode != "1" else 255
    samples = _through_opencv(data, image)
    # OpenCV itself scales 8-bit samples that are written as text.
    if white in (255, 65_535) or (white < 255 and codec == "ppm_plain"):
        return _to_8_bits(samples)
    return np.asarray(cv2.convertScaleAbs(samples, alpha=255 / white))


def _decode_tiff(data: bytes, image: TiffImagePlugin.TiffImageFile) -> Pixels:
    """Pillow cuts 16-bit colour to its high bytes, and inverts only shallow samples."""
    tags, count = image.tag_v2, len(image.getbands())
    if count > 1 and tags[_TAG.BitsPerSample][0] == 16:
        premultiplied = tags.get(_TAG.ExtraSamples) == _PREMULTIPLIED
        if tags.get(_TAG.PlanarConfiguration) == _SEPARATE_PLANES:
            samples: Array = np.empty((image.height, image.width, count), np.uint16)
            for plane in range(count):
                samples[..., plane] = _tiff_plane(data, tags, plane)
            if image.mode != "CMYK":
                return _flattened(samples, premultiplied)
            samples = _to_8_bits(samples)
            return _through_pillow(Image.frombytes("CMYK", image.size, samples.data))
        if image.mode != "CMYK":
            return _flattened(_through_opencv(data, image), premultiplied)
    inverted = tags.get(_TAG.PhotometricInterpretation) == _WHITE_IS_ZERO
    samples = _through_pillow(image)
    return ~_to_8_bits(samples) if inverted and samples.itemsize > 1 else _to_8_bits(samples)


def _tiff_plane(data: bytes, tags: TiffImagePlugin.ImageFileDirectory_v2, plane: int) -> Array:
    """Pillow and OpenCV both scramble 16-bit planes, so each is read as a grey TIFF of its own."""
    grey = TiffImagePlugin.ImageFileDirectory_v2(prefix=tags.prefix)
    grey.update({tag: tags[tag] for tag in _LAYOUT_TAGS if tag in tags})
    grey.update({_TAG.BitsPerSample: 16, _TAG.PhotometricInterpretation: _BLACK_IS_ZERO})
    for tag in tags.keys() & _PLANE_TAGS:
        count = len(tags[tag]) // tags[_TAG.SamplesPerPixel]
        grey[tag], grey.tagtype[tag] = tags[tag][plane * count :][:count], TiffTags.LONG
    # The whole file follows the new directory. Pillow moves the offsets of strips, not of tiles.
    if _TAG.TileOffsets in grey:
        start = grey.save(io.BytesIO())
        grey[_TAG.TileOffsets] = tuple(start + offset for offset in grey[_TAG.TileOffsets])
    grey.save(directory := io.BytesIO())
    with _opened(directory.getvalue() + data, "TIFF") as image:
        return _through_pillow(image)


def _through_pillow(image: Image.Image) -> Array:
    """Grey at the file's depth, or 8-bit RGB on white."""
    image.load()
    is_grey = image.mode in ("L", "F") or image.mode.startswith("I")
    opaque = image.mode if is_grey else "L" if image.mode == "1" else "RGB"
    mode = "RGBA" if image.has_transparency_data else opaque
    for rows in bands(image.height, image.width):
        band = np.asarray(image.crop((0, rows.start, image.width, rows.stop)).convert(mode))
        band = _flattened(band) if mode == "RGBA" else band
        if rows.start == 0:
            samples = np.empty((image.height, *band.shape[1:]), band.dtype)
        samples[rows] = band
    return samples


def _through_opencv(data: bytes, image: ImageFile) -> Array:
    """Grey, RGB or RGBA, at the file's depth."""
    grey = Image.getmodebase(image.mode) == "L"
    flags = cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR_RGB
    flags |= cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    as_stored = image.has_transparency_data
    samples = cv2.imdecode(
        np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED if as_stored else flags
    )
    if samples is None:
        raise ValueError("its pixels cannot be read")
    if as_stored and samples.ndim == 3:
        order = cv2.COLOR_BGRA2RGBA if samples.shape[2] == 4 else cv2.COLOR_BGR2RGB
        cv2.cvtColor(samples, order, dst=samples)
    return samples


def _flattened(samples: Array, premultiplied: bool = False) -> Pixels:
    """8-bit pixels without alpha. What was erased is often still there beneath it."""
    if samples.shape[2:] != (4,):
        return _to_8_bits(samples)
    alpha = cv2.extractChannel(_to_8_bits(samples), 3)
    is_deep = samples.itemsize > 1  # A view spares a copy, but OpenCV is quicker at 8 bits.
    pixels = _to_8_bits(samples[..., :3] if is_deep else cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB))
    for rows in bands(*alpha.shape) if alpha.min() < 255 else ():
        band, opacity = pixels[rows], cv2.cvtColor(alpha[rows], cv2.COLOR_GRAY2RGB)
        if not premultiplied:
            cv2.multiply(band, opacity, band, scale=1 / 255)
        cv2.add(band, cv2.bitwise_not(opacity, opacity), band)
    return pixels


def _to_8_bits(samples: Array) -> Pixels:
    """Keep the top eight of the bits in use, so that 12-bit data in 16 is not nearly black.

    Deep `samples` are changed in place.
    """
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind == "f":
        for rows in bands(*samples.shape[:2]):
            samples[rows] = np.nan_to_num(samples[rows], posinf=0, neginf=0).clip(0, 2**30)
        if samples.max() < 2:  # 0 to 1, perhaps with some overshoot
            samples.clip(0, 1, out=samples)
            samples *= 255
        samples = np.rint(samples, out=samples).astype(np.int32)
    bits = max(int(samples.max()), 0).bit_length()
    depth = next((depth for depth in _SENSOR_DEPTHS if depth >= bits), bits)
    if samples.dtype.kind == "i":
        samples.clip(0, out=samples)
    pixels: Pixels = np.empty(samples.shape, np.uint8)
    np.right_shift(samples, depth - 8, out=pixels, casting="unsafe")
    return pixels
