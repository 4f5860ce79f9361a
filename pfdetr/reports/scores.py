"""A split's scores under every protocol that applies: measured, saved and described."""

import gc
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pfdetr import options
from pfdetr.data.dataset import open_dataset
from pfdetr.data.results import listed_images, read_results
from pfdetr.data.samples import Detections, Split
from pfdetr.errors import PFDETRError
from pfdetr.files import make_run_folder, write_json
from pfdetr.metrics import coco, operating_point, visdrone


def score(**settings: Any) -> dict[str, Any]:
    """Score any detector's `results=` on `data=`. Returns what `metrics.json` in the new run folder holds."""
    chosen = options.complete("score", options.check("score", settings))
    results = Path(options.require(chosen, "results")).expanduser()
    split = open_dataset(options.require(chosen, "data"), need_images=False).split(chosen.split)
    if not split.labelled:
        raise PFDETRError(f"data={chosen.data}: this split has no annotations to score against.")
    wanted = listed_images(Path(chosen.images).expanduser(), split) if chosen.images else range(len(split.samples))
    found = read_results(results, split, wanted)
    report = measure(split.subset(wanted).with_classes(chosen.classes), found, chosen.coco_max_det)
    report["settings"] = {name: getattr(chosen, name) for name in ("data", "results", "images", "classes")}
    folder = make_run_folder(chosen.project, chosen.name or "score", chosen.exist_ok)
    save(folder, report)
    if chosen.verbose:
        print(f"{describe(report)}\nResults are in {folder}")
    return report


def measure(split: Split, found: Sequence[Detections], max_det: int) -> dict[str, Any]:
    """Return every score as a fraction."""
    report: dict[str, Any] = {"split": split.name, "format": split.format, "images": len(split.samples)}
    report["objects"] = int(split.counts().sum())
    if not split.labelled:
        return report
    was_collecting = gc.isenabled()
    gc.disable()  # millions of small dicts, none in a cycle: collecting would take longer than scoring
    try:
        report["coco"] = coco.evaluate(split, found, max_det)
    finally:
        if was_collecting:
            gc.enable()
    if split.format == "visdrone":
        report["visdrone"] = visdrone.evaluate(split, found)
    return report | {"best_f1": operating_point.evaluate(split, found)}


def save(folder: Path, report: dict[str, Any]) -> None:
    write_json(folder / "metrics.json", report, indent=2)


def describe(report: dict[str, Any]) -> str:
    lines = [
        f"\n{report['split']} split, read as {report['format']}: {report['images']} images, {report['objects']} objects"
    ]
    if "coco" in report:
        result, point = report["coco"], report["best_f1"]
        lines += [f"\nCOCO protocol, in original pixels, at {result['max_det']} detections"]
        lines += _table({name: result[name] for name in ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR")})
        width = max(len(row["name"]) for row in result["per_class"])
        lines += [f"\n  {'':{width}}{'AP':>10}{'AP50':>10}"]
        lines += [f"  {row['name']:{width}}{_cell(row['AP'])}{_cell(row['AP50'])}" for row in result["per_class"]]
        lines += ["\nAt IoU 0.5 and the confidence of the best F1, as means over classes", *_table(point)]
    else:
        lines += ["This split has no annotations, so there are result files but no scores."]
    if "visdrone" in report:
        lines += ["\nVisDrone protocol, as the official toolkit scores", *_table(report["visdrone"])]
    if model := report.get("model"):
        width, height = model["GFLOPs_input"]
        lines += [f"\n{model['parameters']:,} parameters; {model['GFLOPs']:.1f} GFLOPs an input of {width}x{height}"]
        lines += [f"  ({model['GFLOPs_convention']})"]
    return "\n".join(lines)


def _table(values: dict[str, float | None]) -> list[str]:
    return ["".join(f"{name:>10}" for name in values), "".join(map(_cell, values.values()))]


def _cell(value: float | None) -> str:
    return f"{'-':>10}" if value is None else f"{value:10.4f}"
