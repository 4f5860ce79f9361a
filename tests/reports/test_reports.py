import numpy as np
import pytest
from rasterio.crs import CRS

import pfdetr
from pfdetr.data.georeference import Georeference
from pfdetr.reports.geojson import feature_collection
from pfdetr.reports.pictures import draw
from tests.helpers import write, write_image

BOX = np.array([[10.0, 20, 30, 60]])


def geometry(crs, matrix):
    return feature_collection(BOX, [{}], Georeference(CRS.from_epsg(crs), np.array(matrix)))["features"][0]["geometry"]


def signed_area(ring):
    x, y = (np.array(ring) - ring[0]).T
    return (x[:-1] * y[1:] - x[1:] * y[:-1]).sum() / 2


@pytest.mark.parametrize("flip", [1, -1])
def test_a_rotated_box_keeps_its_corners_and_winds_counter_clockwise(flip):
    (ring,) = geometry(4326, [[0.006, 0.008 * flip, 10], [0.008, -0.006 * flip, 50]])["coordinates"]
    corners = [
        [10 + 0.006 * x + 0.008 * flip * y, 50 + 0.008 * x - 0.006 * flip * y] for x in (10, 30) for y in (20, 60)
    ]
    np.testing.assert_allclose(sorted(ring[:4]), sorted(corners))
    assert ring[0] == ring[-1]
    assert signed_area(ring) > 0


def test_projected_coordinates_become_longitude_then_latitude():
    (ring,) = geometry(32633, [[1, 0, 499990], [0, -1, 20]])["coordinates"]  # a corner at the zone's origin
    assert [15, 0] in np.round(ring, 7).tolist()


def test_a_box_across_the_antimeridian_is_cut():
    cut = geometry(4326, [[0.1, 0, 178], [0, -0.1, 0]])
    west, east = (np.array(ring) for (ring,) in cut["coordinates"])
    assert sorted([*np.unique(west[:, 0]), *np.unique(east[:, 0])]) == [-180, -179, 179, 180]
    assert [signed_area(west), signed_area(east)] == pytest.approx([4, 4])


def test_without_a_crs_the_collection_says_pixels():
    collection = feature_collection(BOX, [{}], None)
    assert collection["units"] == "pixels"
    assert collection["features"][0]["geometry"]["coordinates"][0][2] == [30, 60]


def test_labels_never_cover_small_objects():
    corners = np.array([[x, y] for x in range(200, 500, 30) for y in range(200, 500, 30)])
    boxes = np.r_[np.c_[corners, corners + 10], [[195, 215, 400, 400]]]
    picture = draw(
        np.zeros((600, 600, 3), np.uint8), boxes, np.zeros(len(boxes), int), ["car"], ["car 0.9"] * len(boxes)
    )
    assert not any(picture[y : y + 10, x : x + 10].any() for x, y in corners)
    assert all(picture[y - 1, x].any() for x, y in corners)


def test_inspect_measures_objects_as_the_network_sees_them(tmp_path, capsys):
    write_image("V/images/a.jpg", np.zeros((1280, 1280, 3), np.uint8))
    write("V/annotations/a.txt", "0,0,20,20,1,4,0,0\n50,0,20,20,1,4,0,0\n0,50,80,80,1,1,0,0\n0,0,9,9,0,0,0,0")
    summary = pfdetr.inspect(data="V", imgsz=640, queries=2)["all"]
    assert (summary["median_size"], summary["share_under"]["16"], summary["images_over_queries"]) == (10, 2 / 3, 1)
    assert [row["objects"] for row in summary["classes"][:4]] == [1, 0, 0, 2]
    assert "tile=384 tile_scale=1.2" in capsys.readouterr().out
    assert (tmp_path / "runs/detect/inspect/inspect.png").is_file()
