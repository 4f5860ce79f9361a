"""The one image reader. It goes by a file's contents, not its name, and only ever reads."""

from pathlib import Path

import cv2
import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from pfdetr.data.depth import Colours
from pfdetr.data.geotiff import GeoTiff
from pfdetr.data.raster import ArrayRaster, Raster, Size
from pfdetr.errors import PFDETRError

MAX_PIXELS = 250_000_000  # for formats that must be decoded whole
# Named one by one, because Ultralytics makes `PIL.Image.open` install packages when it meets a damaged file.
_HEADER_READERS = (JpegImageFile, PngImageFile, BmpImageFile, WebPImageFile, Jpeg2KImageFile)
_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
_PNG_START, _PNG_END = b"\x89P", b"\x60\x82"
_TIFF_STARTS = (b"II", b"MM")
_EXIF_ORIENTATION = 0x0112


def open_image(path: Path, colours: Colours | None = None) -> Raster:
    """Open an image upright, as its EXIF orientation says."""
    if _ends(path)[0] in _TIFF_STARTS:
        return GeoTiff(path, colours or Colours())
    _header_size(path)
    pixels = _decode(path)
    try:
        return ArrayRaster(pixels, colours)
    except PFDETRError as error:
        raise PFDETRError(f"{path}: {error}") from None


def image_size(path: Path) -> Size:
    """Return the upright width and height. Only a file that does not end as it should is decoded, to check it."""
    start, end = _ends(path)
    if start in _TIFF_STARTS:
        return GeoTiff(path, Colours([1])).size
    size = _header_size(path)
    if (start == _JPEG_START and end != _JPEG_END) or (start == _PNG_START and end != _PNG_END):
        _decode(path)
    return size


def _ends(path: Path) -> tuple[bytes, bytes]:
    try:
        with path.open("rb") as file:
            start = file.read(2)
            if len(start) < 2:
                raise PFDETRError(f"{path}: the file is empty.")
            file.seek(-2, 2)
            return start, file.read()
    except OSError as error:
        raise PFDETRError(f"{path}: {error.strerror}.") from error


def _header_size(path: Path) -> Size:
    for reader in _HEADER_READERS:
        try:
            with path.open("rb") as file:
                image = reader(file)
                width, height = image.size
                turned = "exif" in image.info and image.getexif().get(_EXIF_ORIENTATION) in (5, 6, 7, 8)
        except (SyntaxError, OSError, ValueError):
            continue
        if width * height > MAX_PIXELS:
            raise PFDETRError(
                f"{path}: {width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels for this format. "
                "Convert it to TIFF, which is read by window."
            )
        return (height, width) if turned else (width, height)
    raise PFDETRError(f"{path}: not a readable JPEG, PNG, TIFF, BMP, WebP or JPEG 2000 image.")


def _decode(path: Path) -> np.ndarray:
    def decode(data: bytes) -> np.ndarray | None:
        return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)

    data = path.read_bytes()
    if data.startswith(_JPEG_START) and data.rfind(_JPEG_END) < data.rfind(_JPEG_SCAN):
        # Without its end marker a JPEG may still be whole. If it is, what follows the data changes no pixel.
        pixels, other = (decode(data + filler * 64 + _JPEG_END) for filler in (b"\x00", b"\xa5"))
        pixels = pixels if np.array_equal(pixels, other) else None  # type: ignore[arg-type]
    else:
        pixels = decode(data)
    if pixels is None:
        raise PFDETRError(f"{path}: the image is cut short or damaged.")
    return pixels
