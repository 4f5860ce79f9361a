import json
import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from rasterio.transform import Affine
from ultralytics.engine.results import Results

from pfdetr import PFDETR, PFDETRError
from pfdetr.boxes import iou
from pfdetr.data.raster import GREY, ArrayRaster
from pfdetr.data.video import count_frames
from pfdetr.engine import predictor
from pfdetr.engine.detector import Detector, Job
from pfdetr.engine.tracking import Tracker
from pfdetr.tiling.view import View
from tests.helpers import rgb_bands, scene, share_found, snapshot, write, write_image, write_tiff, write_video

OUT = Path("runs/detect/predict")


@pytest.fixture(scope="module")
def model(trained):
    return PFDETR(trained)


def blob_oracle(images):
    """A perfect detector of white rectangles, in the network's own form."""
    out = np.zeros((len(images), 60, 5))
    for rows, image in zip(out, images, strict=True):
        boxes = cv2.connectedComponentsWithStats((image[..., 0] > 127).astype(np.uint8))[2][1:, :4].astype(float)
        boxes[:, :2] += boxes[:, 2:] / 2
        rows[: len(boxes)] = np.c_[boxes / (image.shape[1::-1] * 2), np.ones(len(boxes))]
    return out


@pytest.mark.parametrize("seed", range(30))
def test_an_oracle_finds_every_object_once_through_the_whole_path(seed):
    random = np.random.default_rng(seed)
    jobs, truths = [], []
    for width, height in random.integers(20, 500, (3, 2)):
        pixels, truth = np.zeros((height, width, 3), np.uint8), []
        for longest in [300, 80, 80, *[15] * 20]:
            (x, y), (w, h) = random.integers(0, [width - 2, height - 2]), random.integers(2, longest, 2)
            if not pixels[max(y - 2, 0) : y + h + 2, max(x - 2, 0) : x + w + 2].any():
                pixels[y : y + h, x : x + w] = 255
                truth.append([x, y, min(x + w, width), min(y + h, height)])
        jobs.append(Job(ArrayRaster(pixels)))
        truths.append(sorted(truth))
    view = View(640, 96, random.choice([1, 2]), random.uniform(0.05, 0.5), None)
    done = Detector(blob_oracle, view, 0.25, 0.7, batch=5, read_ahead=seed % 2)(jobs)
    for job, truth in zip(done, truths, strict=True):
        np.testing.assert_allclose(sorted(job.boxes.round(3).tolist()), truth, atol=0.5)


def test_a_small_frame_is_padded_not_stretched():
    seen = []
    job = Job(ArrayRaster(np.full((20, 50, 3), 7, np.uint8)))
    list(
        Detector(lambda images: seen.append(images) or blob_oracle(images), View(640, 64, 1, 0.2, None), 0.25, 0.7, 4)(
            [job]
        )
    )
    assert [(seen[0] == value).sum() for value in (7, GREY)] == [20 * 50 * 3, (64 * 64 - 20 * 50) * 3]


def test_a_checkpoint_tiles_with_no_flags_and_no_cap(model):
    pixels, rows = scene(1400, 900)
    (result,) = model.predict(pixels)
    assert isinstance(result, Results)
    assert len(result) > 300
    assert share_found(result, rows) > 0.8
    boxes = result.boxes.xyxy.numpy()
    assert (boxes >= 0).all()
    assert (boxes <= [1400, 900] * 2).all()
    assert np.triu(iou(boxes[:, None], boxes), 1).max() <= 0.7
    assert len(model.predict(pixels, tile=0)[0]) <= 30
    assert model.predict(pixels, max_det=7, classes=1)[0].boxes.cls.tolist() == [1] * 7
    assert torch.equal(pickle.loads(pickle.dumps(result))[:5].boxes.data, result.boxes.data[:5])


def test_tile_scale_brings_objects_to_the_trained_size(model):
    pixels, rows = scene(300, 200)
    doubled = cv2.resize(pixels, None, fx=2, fy=2)
    assert share_found(model.predict(doubled, tile_scale=0.5)[0], rows * [1, 2, 2, 2, 2]) > 0.8


def test_a_whole_image_model_tiles_a_huge_raster(trained):
    model = PFDETR(trained)
    model.model.yaml["input"]["tile"] = 0
    pixels, rows = scene(2500, 128)
    small, huge, _ = model.predict([pixels[:, :128], pixels, pixels[:, :128]], batch=2)
    assert len(small)
    assert share_found(huge, rows) > 0.8
    assert share_found(model.predict(pixels, tile=0)[0], rows) < 0.1


def test_every_kind_of_source_gives_the_same_boxes(model):
    pixels = scene()[0]
    path = write_image("in/a.png", pixels)
    tensor = torch.from_numpy(rgb_bands(pixels).copy())[None] / 255
    deep = write_tiff("a.tif", rgb_bands(pixels).astype(np.uint16) * 8)
    expected = model.predict(pixels)[0].boxes.data
    assert len(expected)
    for source in (
        path,
        "in",
        "in/*.png",
        write("list.txt", "in\\a.png"),
        Image.open(path),
        tensor,
        deep,
        pixels / 255,
    ):
        assert torch.equal(model(source)[0].boxes.data, expected)
    assert not Path("runs").exists()


def test_a_change_to_the_weights_reaches_the_next_prediction(trained):
    model = PFDETR(trained)
    assert len(model.predict(scene()[0])[0])
    torch.nn.init.constant_(model.model.model[-1].dec_score_head[-1].bias, -99)
    assert not len(model.predict(scene()[0])[0])


def test_outputs_mirror_the_tree_and_overwrite_nothing(trained):
    for name in ("in/a/DJI_0001.jpg", "in/b/DJI_0001.jpg", "in/b/DJI_0001.png"):
        write_image(name)
    before, model = snapshot("in"), PFDETR(trained)
    model.predict("in", save=True, save_txt=True)
    expected = {"a/DJI_0001", "b/DJI_0001", "b/DJI_0001-2"}
    assert {path.relative_to(OUT).with_suffix("").as_posix() for path in OUT.rglob("*.jpg")} == expected
    assert len(list(OUT.glob("labels/*/*.txt"))) == 3
    for source in ("in/a", "in/b/DJI_0001.jpg"):
        model.predict(source, save=True, project="in", name="a", exist_ok=True)
    assert before.items() < snapshot("in").items()
    assert len(list(Path("in/a").glob("*.jpg"))) == 3


def test_a_failed_write_is_an_error(trained):
    write_image("in/sub/a.jpg")
    write("out/predict/sub", "a file where a folder must go")
    with pytest.raises((PFDETRError, OSError), match="sub"):
        PFDETR(trained).predict("in", save=True, project="out", exist_ok=True)


def test_bad_files_are_named_and_the_rest_are_done(model):
    write("in/a.jpg", b"")
    write("in/c.mp4", b"not a video")
    write("in/d.tif", write_tiff("whole.tif", rgb_bands(scene(300, 300)[0])).read_bytes()[:150_000])
    write_image("in/e.jpg")
    with pytest.raises(PFDETRError, match=r"(?s)3 of 4 .*a\.jpg.*c\.mp4.*d\.tif") as caught:
        model.predict("in")
    assert [Path(result.path).name for result in caught.value.results] == ["e.jpg"]


def test_class_names_stay_text(trained):
    model = PFDETR(trained)
    model.model.names = {0: "=1+1", 1: "../../up", 2: "汽车"}
    (result,) = model.predict(scene(300, 200)[0], save_crop=True, save=True)
    assert {path.name for path in (OUT / "crops").iterdir()} == {"=1+1", "_._.._up", "汽车"}
    assert "\n'=1+1," in result.to_csv()
    assert [cv2.imread(result.save()).shape, result.save()] == [(200, 300, 3), "results_image0-2.jpg"]


def test_a_geotiff_gives_polygons_on_the_earth_and_a_preview(trained, monkeypatch):
    monkeypatch.setattr(predictor, "PREVIEW_SIDE", 150)
    pixels, rows = scene(300, 200)
    transform = Affine.translation(11, 48) @ Affine.rotation(30) @ Affine.scale(1e-5, -1e-5)
    path = write_tiff("a.tif", rgb_bands(pixels), crs="EPSG:4326", transform=transform)
    (result,) = PFDETR(trained).predict(path, save=True)
    assert share_found(result, rows) > 0.8
    assert result[:1].orig_shape == (200, 300)
    assert result.plot().shape == cv2.imread(str(OUT / "a.jpg")).shape == (100, 150, 3)
    features = json.loads((OUT / "a.geojson").read_text())["features"]
    for feature, row in zip(features, result.boxes.data.tolist(), strict=True):
        corners = np.array([~transform @ point for point in feature["geometry"]["coordinates"][0]])
        assert [*corners.min(0), *corners.max(0), feature["properties"]["score"]] == pytest.approx(row[:5], abs=0.01)


def test_gsd_resamples_each_axis_to_the_ground(model):
    pixels, rows = scene(300, 200)
    stretched = rgb_bands(cv2.resize(pixels, (900, 400)))
    path = write_tiff("a.tif", stretched, crs="EPSG:32633", transform=Affine(0.1, 0, 5e5, 0, -0.15, 5e6))
    assert share_found(model.predict(path, gsd=0.3)[0], rows * [1, 3, 2, 3, 2]) > 0.8
    with pytest.raises(PFDETRError, match="needs a GeoTIFF with a CRS"):
        model.predict(pixels, gsd=0.3)


def test_every_real_geotiff_works(trained, real_data):
    PFDETR(trained).predict(real_data / "data" / "geotiff", save=True, conf=0.05)
    collections = {path.stem: json.loads(path.read_text()) for path in OUT.glob("*.geojson")}
    assert len(collections) == len(list(OUT.glob("*.jpg"))) == 8
    assert [name for name, collection in collections.items() if "units" in collection] == ["rotated"]


def test_tracks_hold_across_seams_and_records_are_written_as_they_go(trained):
    pixels, rows = scene(500, 220, seed=3)
    video = write_video("pan.avi", [pixels[:, x : x + 320] for x in range(0, 120, 5)])
    ids = {}
    for result in PFDETR(trained).track(video, stream=True, save=True):
        assert len(Path("runs/detect/track/pan.jsonl").read_text().splitlines()) == result.frame
        shift = 5 * (result.frame - 1)
        for *box, id_, _, _ in result.boxes.data.tolist():
            overlap = iou(rows[:, 1:] - [shift, 0, shift, 0], np.array(box))
            if overlap.max() > 0.5:
                ids.setdefault(overlap.argmax(), []).append(id_)
    throughout = np.flatnonzero((rows[:, 1] > 120) & (rows[:, 3] < 320))
    assert len(throughout) > 4
    assert np.mean([len(ids.get(i, [])) >= 22 and len(set(ids[i])) == 1 for i in throughout]) >= 0.8
    assert count_frames(Path("runs/detect/track/pan.mp4")) == 24


def test_each_folder_of_frames_is_tracked_in_counting_order_and_afresh(model):
    for folder, seed in (("a", 1), ("b", 2)):
        for number in (1, 2, 10):
            write_image(f"in/{folder}/{number}.png", scene(200, 128, seed)[0])
    results = model.track("in")
    assert [Path(result.path).stem for result in results] == ["1", "2", "10"] * 2
    assert [result.boxes.id.min() for result in results] == [1] * 6


def test_the_preset_holds_a_small_fast_object_of_modest_score():
    def ids(name):
        tracker, picture = Tracker(name), np.zeros((64, 256, 3), np.uint8)
        frames = [[7 * n, 20, 7 * n + 6, 26, 0.08 if n in (5, 6) else 0.22, 0] for n in range(12)]
        return [id_ for row in frames for id_ in tracker.update(np.array([row]), picture)[:, 4]]

    assert ids("track-small.yaml") == [1] * 12
    assert ids("bytetrack.yaml") == []


@pytest.mark.parametrize("name", ["botsort", "bytetrack", "ocsort", "deepocsort", "fasttrack", "tracktrack"])
def test_ultralytics_trackers_work(name):
    tracker, rows = Tracker(f"{name}.yaml"), np.array([[10.0, 10, 40, 40, 0.9, 2]])
    tracked = [tracker.update(rows, scene()[0]) for _ in range(5)]
    assert tracked[-1].tolist() == [[10, 10, 40, 40, 1, 0.9, 2]]
