import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from rasterio.transform import Affine

from pfdetr import PFDETRError
from pfdetr.data.depth import Colours
from pfdetr.data.images import image_size, open_image
from pfdetr.data.raster import GREY, resize, whole
from tests.helpers import rgb_bands, scene, write, write_image, write_tiff

PIXELS = scene(96, 64)[0]
JPEG = cv2.imencode(".jpg", PIXELS)[1].tobytes()


def read(path, bands=None):
    raster = open_image(path, Colours(bands))
    assert raster.size == image_size(path)
    return whole(raster, raster.size)


@pytest.mark.parametrize("data", [JPEG + b"\0" * 99 + b"\xff\xda", JPEG[:-2]], ids=["padded", "no end marker"])
def test_a_jpeg_with_an_odd_ending_is_read_and_left_alone(data):
    path = write("a.jpg", data)
    assert np.array_equal(read(path), read(write("clean.jpg", JPEG)))
    assert path.read_bytes() == data


def huge_png():
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 30000, 30000, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"") + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (JPEG[:-300], "cut short"),
        (b"hello", "not a readable"),
        (huge_png(), "limit"),
        (b"II*\0xx", "damaged"),
    ],
    ids=["empty", "truncated", "text", "huge", "tiff"],
)
@pytest.mark.parametrize("reader", [open_image, image_size])
def test_a_bad_image_is_named(reader, data, message):
    with pytest.raises(PFDETRError, match=rf"bad\.jpg.*{message}"):
        reader(write("bad.jpg", data))


def test_contents_decide_the_format_not_the_name():
    assert np.array_equal(read(write("a.jpg", write_image("a.png", PIXELS).read_bytes())), PIXELS)


def test_exif_orientation_is_applied():
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(PIXELS[..., ::-1]).save(buffer, "JPEG", exif=exif, quality=100, subsampling=0)
    assert np.abs(read(write("a.jpg", buffer.getvalue())).astype(int) - np.rot90(PIXELS, -1)).max() < 8


@pytest.mark.parametrize(
    ("dtype", "factor"),
    [("uint16", 8), ("uint16", 16), ("uint16", 257), ("int16", 8), ("float32", 1 / 255), ("float64", 1)],
)
def test_deep_pixels_give_the_eight_bit_image(dtype, factor):
    deep = (PIXELS.astype(float) * factor).astype(dtype)
    assert np.array_equal(read(write_tiff("a.tif", rgb_bands(deep))), PIXELS)
    if dtype == "uint16":
        assert np.array_equal(read(write_image("a.png", deep)), PIXELS)


@pytest.mark.parametrize(
    ("dtype", "factor", "fill"), [("uint16", 8, 65535), ("float32", 1 / 255, -9999), ("float32", 1 / 255, 1.02)]
)
def test_untagged_fill_and_saturation_do_not_decide_the_scaling(dtype, factor, fill):
    deep = (PIXELS.astype(float) * factor).astype(dtype)
    deep[:20] = fill
    assert np.array_equal(read(write_tiff("a.tif", rgb_bands(deep)))[20:], PIXELS[20:])


def test_data_far_from_zero_is_stretched_and_levels_can_be_given():
    path = write_tiff("a.tif", 29000 + 4 * rgb_bands(PIXELS).astype(np.uint16))
    assert np.ptp(read(path)) > 250
    assert np.array_equal(whole(open_image(path, Colours(levels=(29000, 30024))), (96, 64)), PIXELS)


def test_a_palette_is_applied():
    image = Image.fromarray(PIXELS[..., ::-1]).quantize(50)
    image.save("a.tif")
    assert np.abs(read(Path("a.tif")).astype(int) - np.asarray(image.convert("RGB"))[..., ::-1]).max() <= 1


@pytest.mark.parametrize(("crs", "origin"), [("EPSG:32633", 5e8), ("EPSG:4326", 5e5), ("IAU_2015:49910", 0)])
def test_a_crs_that_does_not_place_the_image_on_earth_counts_as_none(crs, origin):
    path = write_tiff("a.tif", rgb_bands(PIXELS), crs=crs, transform=Affine(1, 0, origin, 0, -1, 5e6))
    assert open_image(path).place is None


def test_one_scaling_holds_across_the_raster():
    bands = np.full((3, 64, 512), 200, np.uint16)
    bands[..., 256:] = 2000
    raster = open_image(write_tiff("a.tif", bands))
    assert [raster.tile((x, 0, x + 64, 64), raster.size).max() for x in (0, 448)] == [25, 250]


def test_band_order_comes_from_tags_or_from_the_user():
    bgr = PIXELS.transpose(2, 0, 1).astype(np.uint16) * 8
    assert np.array_equal(read(write_tiff("a.tif", bgr, "blue green red")), PIXELS)
    untagged = write_tiff("b.tif", np.r_[bgr, bgr[:2]])
    assert np.array_equal(read(untagged, [3, 2, 1]), PIXELS)
    for bands, message in ((None, "Set bands="), ([1, 2, 6], "1 to 5")):
        with pytest.raises(PFDETRError, match=message):
            open_image(untagged, Colours(bands))


@pytest.mark.parametrize("kind", ["nodata", "alpha", "nan", "alpha after infrared"])
def test_tiles_without_data_are_skipped(kind):
    bands = np.full((4, 32, 96), 200, np.uint8)
    bands[..., :48] = 0
    if kind == "alpha after infrared":
        path = write_tiff("a.tif", np.r_[np.full_like(bands, 200), bands[:1]], "red green blue undefined alpha")
    elif kind == "nan":
        path = write_tiff("a.tif", np.where(bands[:3], bands[:3], np.nan))
    else:
        path = (
            write_tiff("a.tif", bands[:3], nodata=0)
            if kind == "nodata"
            else write_tiff("a.tif", bands, "red green blue alpha")
        )
    raster = open_image(path)
    assert raster.tile((0, 0, 32, 32), raster.size) is None
    assert raster.tile((32, 0, 64, 32), raster.size)[0, [0, -1], 0].tolist() == [GREY, 200]


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:32633", Affine(0.5, 0, 500000, 0, -0.25, 5e6), (0.5, 0.25)),
        ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8399738), (0.5, 0.5)),  # at 60 degrees north
        ("EPSG:2263", Affine(1, 0, 1e6, 0, -1, 2e5), (0.3048, 0.3048)),  # in feet
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 0), (1.113, 1.106)),
    ],
)
def test_ground_resolution_is_in_metres_whatever_the_crs(crs, transform, metres):
    raster = open_image(write_tiff("a.tif", rgb_bands(PIXELS), crs=crs, transform=transform))
    assert raster.place.metres_per_pixel(raster.size) == pytest.approx(metres, rel=0.005)


def test_shrinking_steps_over_no_pixel():
    for x in range(16, 24):
        pixels = np.zeros((64, 64, 3), np.uint8)
        pixels[:, x] = 255
        assert resize(pixels, (8, 8)).max() > 20
