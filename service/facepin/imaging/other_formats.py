"""Decodes every format except JPEG.

Pillow reads all the headers. It also decodes the pixels, except in the cases listed in
`decode_other`, which go to OpenCV.
"""

import io
import re
import zlib
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import cv2
import numpy as np
import PIL.ImageFile
from PIL import AvifImagePlugin, ExifTags, Image, TiffTags
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from facepin.errors import FacepinError, LimitError, MissingExtraError, UnsupportedImageError
from facepin.geometry import Array, Pixels
from facepin.imaging.colour import flatten_on_white, profile_of_primaries, row_bands, to_8_bits
from facepin.imaging.header import (
    CAMERA_RAW,
    IS_OPENCV_4_10,
    MAX_PROFILE_BYTES,
    ImageHeader,
    ImageLimits,
    check_size,
    damaged,
)
from facepin.imaging.orientation import turned_size, upright_view, valid_orientation

# The decoders of these formats apply the orientation themselves.
ORIENTED_BY_DECODER = frozenset({"TIFF", "HEIC"})
MAX_PNG_CHUNKS = 100_000


class _TiffFile(TiffImageFile):
    """Hides a TIFF's unnamed extra planes, on which Pillow 13.1 fails if they are uncompressed."""

    def _setup(self) -> None:
        tags = self.tag_v2
        extra = tags.get(_TAG.ExtraSamples, ())
        if extra and not any(extra) and tags.get(_TAG.PlanarConfiguration) == _SEPARATE_PLANES:
            count = tags[_TAG.SamplesPerPixel]
            for tag in tags.keys() & _PLANE_TAGS:
                tags[tag] = tags[tag][: len(tags[tag]) // count * (count - len(extra))]
            tags[_TAG.SamplesPerPixel] = count - len(extra)
            del tags[_TAG.ExtraSamples]
        super()._setup()


# `Image.open` is avoided, because it could pick any plugin that another library has registered.
_READERS: dict[str, type[ImageFile]] = {
    "JPEG": JpegImageFile,
    "PNG": PngImageFile,
    "WEBP": WebPImageFile,
    "TIFF": _TiffFile,
    "BMP": BmpImageFile,
    "GIF": GifImageFile,
    "AVIF": AvifImagePlugin.AvifImageFile,
    "PNM": PpmImageFile,
}
_BMP_RUN_LENGTH_CODES = (1, 2)
_PNG_METADATA_CHUNKS = frozenset(b"IHDR PLTE tRNS eXIf tEXt zTXt iTXt IEND".split())
_PNG_PIXEL_CHUNKS = frozenset({b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"})
_PNG_DEPTH_OFFSET = 24
_TAG = ExifTags.Base
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _SEPARATE_PLANES, _PREMULTIPLIED = 0, 1, 2, (1,)
_PLANE_TAGS = (_TAG.StripOffsets, _TAG.StripByteCounts, _TAG.TileOffsets, _TAG.TileByteCounts)
_LAYOUT_TAGS = (
    *(_TAG.ImageWidth, _TAG.ImageLength, _TAG.Compression, _TAG.Predictor, _TAG.Orientation),
    *(_TAG.RowsPerStrip, _TAG.TileWidth, _TAG.TileLength),
)
_MAX_TIFF_DIRECTORIES = 32
_SENSOR_MOSAIC, _LINEAR_RAW, _OLD_REDUCED_TYPE = 32803, 34892, 2
_SRGB_PRIMARIES, _HDR_TONE_CURVES = 1, (16, 18)
_HEIF_PRIMARIES = re.compile(rb"colrnclx\x00(.)", re.DOTALL)
_HEIF_METADATA_BYTES = 2**16

# Callers already decode one image on each core, so the AVIF decoder needs no threads of its own.
AvifImagePlugin.DEFAULT_MAX_THREADS = 1


def read_other_header(data: bytes, format_name: str, limits: ImageLimits) -> ImageHeader:
    """Read the header of an image in the named format, and check it against `limits`."""
    profile = b""
    if format_name == "PNG":
        # EXIF may follow the pixel data, and Pillow would decode every pixel to reach it.
        chunks = _png_chunks(data)
        data, profile = _filter_png(data, chunks, _PNG_METADATA_CHUNKS), _png_profile(dict(chunks))
    elif format_name == "TIFF":
        data = _without_tiff_thumbnail(data)
    elif format_name in ("HEIC", "AVIF"):
        primaries = _HEIF_PRIMARIES.search(data, 0, _HEIF_METADATA_BYTES)
        profile = profile_of_primaries(ord(primaries[1])) if primaries else b""
    with _open_image(data, format_name) as image:
        check_size(*image.size, limits)
        orientation = _heic_orientation(image) if format_name == "HEIC" else _orientation(image)
        unapplied = 1 if format_name in ORIENTED_BY_DECODER else orientation
        if isinstance(embedded := image.info.get("icc_profile"), bytes):
            profile = embedded or profile
        size, depth = turned_size(*image.size, unapplied), _pixel_bytes(image, data)
        return ImageHeader(format_name, *size, orientation, profile=profile, pixel_bytes=depth)


def decode_other(data: bytes, format_name: str, colour: bool) -> Pixels:
    """Decode the first frame, or a HEIC file's primary image, to uint8 RGB or grey on white."""
    if format_name == "PNG":  # libpng prints warnings about faulty metadata, so that is removed.
        data = _filter_png(data, _png_chunks(data), _PNG_PIXEL_CHUNKS)
    elif format_name == "TIFF":
        data = _without_tiff_thumbnail(data)
    with _open_image(data, format_name) as image:
        # OpenCV decodes four cases. Pillow silently pads a PNG that lacks rows, and holds four
        # copies of a WebP. It reads PNM and run-length BMP in Python, which blocks other threads.
        if format_name == "PNG":
            pixels = _decode_png(data, image)
        elif isinstance(image, WebPImageFile):
            if image.is_animated and IS_OPENCV_4_10:
                raise UnsupportedImageError("reading an animated WebP needs OpenCV 4.11 or later")
            pixels = flatten_on_white(_decode_with_opencv(data, image))
        elif format_name == "PNM":
            pixels = _decode_pnm(data, image)
        elif format_name == "BMP" and image.info["compression"] in _BMP_RUN_LENGTH_CODES:
            pixels = _decode_with_opencv(data, image)
        elif isinstance(image, TiffImageFile):
            pixels = _decode_tiff(data, image)
        else:
            pixels = to_8_bits(_decode_with_pillow(image))
    if colour == (pixels.ndim == 3):
        return pixels
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if colour else cv2.COLOR_RGB2GRAY))


@contextmanager
def _open_image(data: bytes, format_name: str) -> Iterator[ImageFile]:
    reader = _heic_reader() if format_name == "HEIC" else _READERS[format_name]
    with _translating_errors(format_name), reader(io.BytesIO(data)) as image:
        yield image


@contextmanager
def _translating_errors(format_name: str) -> Iterator[None]:
    """Translate any error in the block to one of facepin's."""
    try:
        yield
    except FacepinError:
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"the {format_name} image has too many pixels: {error}") from None
    except Exception as error:  # The decoders raise many types of exception on damaged files.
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
    """Return an upper bound on the size of a decoded pixel.

    Grey is counted as RGB, and 16 bits are assumed where Pillow does not report the depth.
    """
    if isinstance(image, TiffImageFile):
        bits = image.tag_v2.get(_TAG.BitsPerSample, (1,))[0]
    elif image.format == "PNG":
        bits = data[_PNG_DEPTH_OFFSET]
    else:
        bits = image.info.get("bit_depth", 16 if image.format in ("AVIF", "PPM") else 8)
    has_four_channels = image.has_transparency_data or len(image.getbands()) > 3
    # Phones write HEIC with 4:2:0 chroma, which takes three bytes a pixel even at 10 bits.
    if image.info.get("chroma") == 420 and not has_four_channels:
        return 3
    return (4 if has_four_channels else 3) * (2 if bits > 8 else 1)


def _orientation(image: ImageFile) -> int:
    try:
        # Call the base class's `getexif`, because the PNG reader's override decodes the pixels.
        return valid_orientation(Image.Image.getexif(image).get(_TAG.Orientation))
    except Exception:  # An image with unreadable EXIF is still usable, and is taken as upright.
        return 1


def _heic_orientation(image: Any) -> int:
    """Return the EXIF code that equals the file's rotation and mirror boxes combined.

    In HEIC only these boxes decide the orientation, and any EXIF tag is ignored.
    """
    stored = turned = np.arange(4, dtype=np.uint8).reshape(2, 2)
    for kind, value, *_ in image._heif_file[image.tell()]._c_image.transformations:
        if kind == "irot":
            turned = np.rot90(turned, value // 90)
        elif kind == "imir":
            turned = np.flip(turned, value)
    return next(turn for turn in range(1, 9) if (upright_view(stored, turn) == turned).all())


def _png_chunks(data: bytes) -> list[tuple[bytes, memoryview]]:
    """Split a PNG into (type, bytes) pairs. The bytes include each chunk's length and checksum."""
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


def _filter_png(data: bytes, chunks: list[tuple[bytes, memoryview]], kinds: Set[bytes]) -> bytes:
    """Rebuild a PNG with only the chunks whose types are in `kinds`."""
    return b"".join([data[:8], *(chunk for kind, chunk in chunks if kind in kinds)])


def _png_profile(chunks: dict[bytes, memoryview]) -> bytes:
    """Extract a PNG's colour profile. Pillow would reject the image if that is invalid or large."""
    primaries, tone_curve = chunks[b"cICP"][8:10] if b"cICP" in chunks else (0, 0)
    named = profile_of_primaries(primaries)
    # cICP comes first if it is understood. For HDR it is not, and iCCP is the file's fallback.
    is_understood = (named or primaries == _SRGB_PRIMARIES) and tone_curve not in _HDR_TONE_CURVES
    if b"iCCP" in chunks and not is_understood:
        packed = bytes(chunks[b"iCCP"][8:-4]).partition(b"\0")[2][1:]
        with suppress(zlib.error):
            return zlib.decompressobj().decompress(packed, MAX_PROFILE_BYTES)
    return named


def _decode_png(data: bytes, image: ImageFile) -> Pixels:
    samples = _decode_with_opencv(data, image)
    # A grey PNG may declare one level as transparent, which OpenCV ignores.
    if samples.ndim == 2 and image.has_transparency_data:
        # OpenCV scales 1-, 2- and 4-bit samples to 0..255, so scale the transparent level too.
        stretch = max(255 // (2 ** data[_PNG_DEPTH_OFFSET] - 1), 1)
        hidden = samples == min(image.info["transparency"] * stretch, np.iinfo(samples.dtype).max)
        return np.where(hidden, np.uint8(255), to_8_bits(samples))
    return flatten_on_white(samples)


def _decode_pnm(data: bytes, image: ImageFile) -> Pixels:
    """Scale the samples by the maximum value that the header states.

    Cameras state 65,535 whatever their real depth, so that value is left to `to_8_bits`.
    """
    codec, _, _, settings = image.tile[0]
    white = settings[-1] if isinstance(settings, tuple) and image.mode != "1" else 255
    samples = _decode_with_opencv(data, image)
    # OpenCV itself scales 8-bit samples that are written as text.
    if white in (255, 65_535) or (white < 255 and codec == "ppm_plain"):
        return to_8_bits(samples)
    return np.asarray(cv2.convertScaleAbs(samples, alpha=255 / white))


def _without_tiff_thumbnail(data: bytes) -> bytes:
    """Point a TIFF's header at its first image that is not a reduced copy, and refuse camera RAW.

    Most RAW formats are TIFF files, whose first image is a thumbnail of the sensor's data.
    """
    stream, header = io.BytesIO(data), data[: 16 if b"+" in data[2:4] else 8]
    with _translating_errors("TIFF"):
        offsets, full, is_from_camera = [ImageFileDirectory_v2(header).next], [], False
        for offset in islice(offsets, _MAX_TIFF_DIRECTORIES):  # The loop adds to `offsets`.
            tags = ImageFileDirectory_v2(header)
            stream.seek(offset)
            tags.load(stream)
            kind = tags.get(_TAG.PhotometricInterpretation)
            if _TAG.DNGVersion in tags or kind in (_SENSOR_MOSAIC, _LINEAR_RAW):
                raise UnsupportedImageError(f"the data is {CAMERA_RAW}; export a JPEG or TIFF")
            is_reduced = tags.get(_TAG.NewSubfileType, 0) & 1
            if not is_reduced and tags.get(_TAG.SubfileType) != _OLD_REDUCED_TYPE:
                full += [offset] if _TAG.ImageWidth in tags else []
            offsets += np.ravel(tags.get(_TAG.SubIFDs, ())).tolist()
            offsets += [tags.next] if tags.next and not full else []
            is_from_camera |= _TAG.Make in tags
        # Some makers keep the sensor's data where no TIFF directory points to it.
        if not full and (is_from_camera or len(offsets) > 1):
            raise UnsupportedImageError(
                f"the TIFF has no full-size image: it is truncated, or is {CAMERA_RAW}"
            )
        if not full or full[0] == offsets[0]:
            return data
        size = len(header) // 2  # The second half of the header is the first image's offset.
        pointer = full[0].to_bytes(size, "little" if data.startswith(b"II") else "big")
        return b"".join([header[:size], pointer, memoryview(data)[len(header) :]])


def _decode_tiff(data: bytes, image: TiffImageFile) -> Pixels:
    """Decode a TIFF, working around two of Pillow's limits with 16-bit samples.

    Pillow keeps only the high byte of 16-bit colour, and ignores "white is zero" above 8 bits.
    """
    tags, count = image.tag_v2, len(image.getbands())
    if count > 1 and tags[_TAG.BitsPerSample][0] == 16:
        premultiplied = tags.get(_TAG.ExtraSamples) == _PREMULTIPLIED
        if tags.get(_TAG.PlanarConfiguration) == _SEPARATE_PLANES:
            samples: Array = np.empty((image.height, image.width, count), np.uint16)
            for plane in range(count):
                samples[..., plane] = _tiff_plane(data, tags, plane)
            if image.mode != "CMYK":
                return flatten_on_white(samples, premultiplied)
            samples = to_8_bits(samples)
            return _decode_with_pillow(Image.frombytes("CMYK", image.size, samples.data))
        if image.mode != "CMYK":
            return flatten_on_white(_decode_with_opencv(data, image), premultiplied)
    inverted = tags.get(_TAG.PhotometricInterpretation) == _WHITE_IS_ZERO
    samples = _decode_with_pillow(image)
    return ~to_8_bits(samples) if inverted and samples.itemsize > 1 else to_8_bits(samples)


def _tiff_plane(data: bytes, tags: ImageFileDirectory_v2, plane: int) -> Array:
    """Decode one channel of a 16-bit TIFF that stores its channels in separate planes.

    Pillow and OpenCV both misread this layout, so the plane is wrapped as a grey TIFF of its own.
    """
    grey = ImageFileDirectory_v2(prefix=tags.prefix)
    grey.update({tag: tags[tag] for tag in _LAYOUT_TAGS if tag in tags})
    grey.update({_TAG.BitsPerSample: 16, _TAG.PhotometricInterpretation: _BLACK_IS_ZERO})
    for tag in tags.keys() & _PLANE_TAGS:
        count = len(tags[tag]) // tags[_TAG.SamplesPerPixel]
        grey[tag], grey.tagtype[tag] = tags[tag][plane * count :][:count], TiffTags.LONG
    # The original file is appended to the new directory, which shifts all its offsets. On saving,
    # Pillow corrects the offsets of strips but not those of tiles.
    if _TAG.TileOffsets in grey:
        start = grey.save(io.BytesIO())
        grey[_TAG.TileOffsets] = tuple(start + offset for offset in grey[_TAG.TileOffsets])
    grey.save(directory := io.BytesIO())
    with _open_image(directory.getvalue() + data, "TIFF") as image:
        return _decode_with_pillow(image)


def _refuse_partial_decoding(image: Any) -> None:
    """Make loading `image` fail on missing data, even if Pillow's LOAD_TRUNCATED_IMAGES is set.

    That switch belongs to the whole process, and libraries such as face_recognition turn it on.
    """

    stream = image.fp

    def read(size: int) -> bytes:
        if block := stream.read(size):
            return bytes(block)
        raise EOFError("its pixels end early")

    image.load_read = read
    if PIL.ImageFile.LOAD_TRUNCATED_IMAGES and image.format == "GIF":
        # The switch also hides errors in GIF's compressed data, but not from `frombytes`.
        codec, (left, top, right, bottom), offset, settings = image.tile[0]
        data = stream.getvalue()[offset:]
        Image.frombytes("P", (right - left, bottom - top), data, codec, *settings)


def _decode_with_pillow(image: Image.Image) -> Array:
    """Return grey samples at the file's bit depth, or else 8-bit RGB composited on white."""
    if isinstance(image, BmpImageFile | GifImageFile | TiffImageFile):
        _refuse_partial_decoding(image)
    image.load()
    is_grey = image.mode in ("L", "F") or image.mode.startswith("I")
    opaque = image.mode if is_grey else "L" if image.mode == "1" else "RGB"
    mode = "RGBA" if image.has_transparency_data else opaque
    for rows in row_bands(image.height, image.width):
        band = np.asarray(image.crop((0, rows.start, image.width, rows.stop)).convert(mode))
        band = flatten_on_white(band) if mode == "RGBA" else band
        if rows.start == 0:
            samples = np.empty((image.height, *band.shape[1:]), band.dtype)
        samples[rows] = band
    return samples


def _decode_with_opencv(data: bytes, image: ImageFile) -> Array:
    """Return grey, RGB or RGBA samples at the file's bit depth."""
    grey = Image.getmodebase(image.mode) == "L"
    flags = cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR
    flags |= cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    keep_alpha = image.has_transparency_data
    samples = cv2.imdecode(
        np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED if keep_alpha else flags
    )
    if samples is None:
        raise ValueError("its pixels cannot be read")
    if samples.ndim == 3:
        order = cv2.COLOR_BGRA2RGBA if samples.shape[2] == 4 else cv2.COLOR_BGR2RGB
        cv2.cvtColor(samples, order, dst=samples)
    return samples
