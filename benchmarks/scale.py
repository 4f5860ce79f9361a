"""Time and memory as inputs grow: `python -m benchmarks.scale WEIGHTS [--only images scoring merge raster video]`."""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import rasterio

from pfdetr.boxes import area, intersect
from pfdetr.data.scenes import make_scene, write_dataset
from pfdetr.files import write_file, write_json
from pfdetr.tiling.geometry import tile_grid
from pfdetr.tiling.merge import drop_duplicates, merge_tiles

FRAME = (1360, 765)
CHILD = """
from benchmarks.harness import peak_memory
from pfdetr.cli import main
assert main() == 0
print(peak_memory())
"""
RANDOM = np.random.default_rng(0)


def command(*words: object) -> str:
    """Run `pfdetr` in a new process, and say how long it took and how much memory."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", CHILD, *map(str, words)], stdout=subprocess.PIPE, text=True, check=True
    )
    return f"{time.perf_counter() - started:.1f} s, {int(done.stdout.split()[-1]) >> 20} MB"


def folders(work: Path, weights: str) -> None:
    print(f"--help: {command('--help')}")
    for count in (1, 10, 100):
        data = write_dataset(work / f"scenes{count}", 0, count, FRAME)
        common = (f"model={weights}", f"project={work}")
        print(f"predict, {count} images: {command('predict', f'source={data.parent}', *common)}", flush=True)
        if count > 1:
            print(f"val, {count} images: {command('val', f'data={data}', 'single_cls=True', *common)}", flush=True)


def scoring(work: Path, _: str) -> None:
    """VisDrone-shaped truth with 500 detections an image, from files to scores."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    from pfdetr.data.dataset import open_dataset
    from pfdetr.metrics import coco

    picture = cv2.imencode(".jpg", np.zeros((FRAME[1], FRAME[0], 3), np.uint8))[1].tobytes()
    for images in (548, 5480):
        folder, results = work / f"set{images}", []
        for number in range(images):
            truth = np.c_[RANDOM.integers(0, 700, (70, 2)), RANDOM.integers(4, 60, (70, 2)), RANDOM.integers(1, 11, 70)]
            rows = [f"{x},{y},{w},{h},1,{label},0,0" for x, y, w, h, label in truth.tolist()]
            write_file(folder / "annotations" / f"{number}.txt", "\n".join([*rows, "600,0,200,90,0,0,0,0"]))
            write_file(folder / "images" / f"{number}.jpg", picture)
            guesses = truth[RANDOM.integers(70, size=500)]
            boxes = np.abs(guesses[:, :4] + RANDOM.normal(0, 4, (500, 4))).round(2)
            for box, label, score in zip(boxes.tolist(), guesses[:, 4].tolist(), RANDOM.random(500), strict=True):
                results.append({"image_id": number, "category_id": label, "bbox": box, "score": round(score, 5)})
        write_json(folder / "results.json", results)
        cost = command("score", f"data={folder}", f"results={folder / 'results.json'}", f"project={work}")
        print(f"pfdetr score, both protocols, {images} images: {cost}")
        print(f"inspect, {images} images: {command('inspect', f'data={folder}', f'project={work}')}", flush=True)
        if images == 548:
            split = open_dataset(folder).split()
            write_json(folder / "truth.json", coco.ground_truth(split, split.image_ids, split.category_ids))
            started = time.perf_counter()
            with contextlib.redirect_stdout(io.StringIO()):
                known = COCO(folder / "truth.json")
                evaluator = COCOeval(known, known.loadRes(json.loads((folder / "results.json").read_text())), "bbox")
                evaluator.params.maxDets = [1, 10, 500]
                evaluator.evaluate()
                evaluator.accumulate()
            print(f"pycocotools, COCO alone, {images} images: {time.perf_counter() - started:.1f} s", flush=True)


def merge(*_: object) -> None:
    for count, side in ((100_000, 20_000), (100_000, 4_000), (1_000_000, 63_000)):
        windows = tile_grid(side, side, 384, 0.2)
        corners = RANDOM.uniform(0, side - 40, (count, 2))
        objects = np.c_[corners, corners + RANDOM.uniform(4, 40, (count, 2))]
        starts = np.unique(windows[:, 0])
        first = np.searchsorted(starts + 384, corners, "right")
        cells = np.concatenate([first + step for step in ([0, 0], [0, 1], [1, 0], [1, 1])])
        inside = (cells < len(starts)).all(1)
        tile_of, index = cells[inside] @ [1, len(starts)], np.tile(np.arange(count), 4)[inside]
        parts = intersect(objects[index], windows[tile_of])
        chosen = np.flatnonzero(area(parts) > 0)
        chosen = chosen[np.argsort(index[chosen], kind="stable")][:count]
        scores = RANDOM.random((count, 10))[index[chosen]]
        started = time.perf_counter()
        drop_duplicates(*merge_tiles(parts[chosen], scores, tile_of[chosen], windows), 0.55)
        print(f"merging {len(chosen):,} boxes of {len(windows):,} tiles: {time.perf_counter() - started:.2f} s")


def raster(work: Path, weights: str) -> None:
    block = make_scene(RANDOM, 1000, 1000)[0][..., ::-1].transpose(2, 0, 1)
    for side in (6_000, 20_000):
        path, place = work / f"{side}.tif", rasterio.Affine(0.1, 0, 5e5, 0, -0.1, 5e6)
        with rasterio.open(path, "w", "GTiff", side, side, 3, "EPSG:32633", place, "uint8", tiled=True) as file:
            for y, x in np.ndindex(side // 1000, side // 1000):
                file.write(block, window=rasterio.windows.Window(1000 * x, 1000 * y, 1000, 1000))
        cost = command("predict", f"model={weights}", f"source={path}", f"project={work}")
        print(f"{side}x{side} GeoTIFF: {cost}", flush=True)


def video(work: Path, weights: str) -> None:
    ground = make_scene(RANDOM, 4200, 2160)[0]
    for frames in (2, 20):
        path = work / f"{frames}.mp4"
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, (3840, 2160))
        for number in range(frames):
            writer.write(ground[:, 4 * number : 4 * number + 3840])
        writer.release()
        for mode in ("predict", "track"):
            cost = command(mode, f"model={weights}", f"source={path}", f"project={work}")
            print(f"{mode}, {frames} frames of 4K video: {cost}", flush=True)


PARTS = {"images": folders, "scoring": scoring, "merge": merge, "raster": raster, "video": video}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("weights", help="a checkpoint trained on tiles")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in chosen.only:
            PARTS[part](Path(scratch), chosen.weights)
