"""The speed table: `python -m benchmarks.run [--only predict train export tiled] [--weights tiled.pt]`."""

import argparse
import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import contenders as c
from benchmarks.harness import Measurement, race

GROUPS = ("predict", "train", "export", "tiled")
FRAME = (1360, 765)
TRAINING_BATCH = 2


class Bench:
    def __init__(self, work: Path, arguments: argparse.Namespace) -> None:
        import torch
        from ultralytics.utils.torch_utils import get_cpu_info

        from pfdetr import PFDETR
        from pfdetr.data.scenes import write_dataset
        from pfdetr.engine import hardware
        from pfdetr.graph import read_graph
        from pfdetr.yamlfile import write_yaml

        self.work, self.rounds, self.weights = work, arguments.rounds, arguments.weights
        self.data = write_dataset(work / "scenes", 2 * TRAINING_BATCH * (self.rounds + 4), 2, FRAME)
        self.small_data = write_dataset(work / "calibration", 4, 2, FRAME)
        self.images = [str(path) for path in arguments.images or sorted((work / "scenes/images/val").iterdir())]
        self.graph = work / c.OURS  # with as many classes as the stock graph has
        write_yaml(self.graph, read_graph(c.OURS) | {"nc": 80})
        self.cpu_reduced = "bfloat16" if hardware.autocast_type(torch.device("cpu"), True) else "float32"
        device = hardware.prepare(None, None)
        self.threads, reduced = torch.get_num_threads(), hardware.autocast_type(device, True) or torch.float32
        self.reduced = str(reduced).removeprefix("torch.")
        self.rates = {"float32": _matmul_rate(device, torch.float32), self.reduced: _matmul_rate(device, reduced)}
        self.gflops = {name: PFDETR(name).info(c.SIZE)[3] for name in (c.OURS, "rtdetr-r50.yaml")}
        name = torch.cuda.get_device_name() if device.type == "cuda" else get_cpu_info()
        rates = ", ".join(f"{rate:.0f} GFLOP/s in {kind}" for kind, rate in self.rates.items())
        print(f"{name}, {self.threads} threads, torch {torch.__version__}. Matrix multiplication: {rates}.")

    def predict(self) -> None:
        ours = partial(c.our_predict, source=self.images, model=self.graph)
        stock = partial(c.stock_predict, source=self.images)
        rows = {
            "ours": (ours, self.reduced),
            "ours, amp=False": (partial(ours, amp=False), "float32"),
            "ours, literal layers": (partial(stock, threads=self.threads, literal=True), "float32"),
            "stock, as it comes": (stock, "float32"),
            "stock, same threads": (partial(stock, threads=self.threads), "float32"),
        }
        self._table("R50 predict() at 640", rows, passes=1)

    def train(self) -> None:
        ours = partial(c.our_training, data=self.data, batch=TRAINING_BATCH)
        stock = partial(c.stock_training, data=self.data, batch=TRAINING_BATCH, threads=self.threads)
        stock_precision = "float16" if self.reduced == "float16" else "float32"
        rows = {
            "ours": (ours, self.reduced),
            "ours, amp=False": (partial(ours, amp=False), "float32"),
            "ours, literal layers": (partial(stock, literal=True), "float32"),
            "stock, same threads": (stock, stock_precision),
        }
        self._table(f"R50 training at 640, batch {TRAINING_BATCH}, loader included", rows, passes=3)

    def export(self) -> None:
        rows = {}
        for who, exporter, predict in (
            ("ours", partial(c.our_export, model=self.graph), c.our_predict),
            ("stock", c.stock_export, c.stock_predict),
        ):
            for kind in ("int8", self.cpu_reduced):
                made = self._exported(exporter, f"{who}-{kind}", int8=kind == "int8")
                rows[f"{who}, OpenVINO {kind}"] = (partial(predict, source=self.images, model=made), kind)
        self._table("R50 exports on the CPU, predict() at 640", rows, passes=int(self.reduced == self.cpu_reduced))

    def tiled(self) -> None:
        from pfdetr import PFDETR

        weights = self.work / "tiled.pt"
        if self.weights:
            shutil.copy(self.weights, weights)
        else:
            model = PFDETR("rtdetr-r18-pfdetr.yaml", pretrained=False)
            model.model.yaml["input"]["tile"] = 384
            model.save(weights)
        ours = partial(c.our_predict, source=self.images, model=weights)
        int8 = self._exported(c.our_export, "tiled-int8", int8=True, model=weights)
        rows = {
            "ours": (ours, self.reduced),
            "ours, amp=False": (partial(ours, amp=False), "float32"),
            "ours, OpenVINO int8": (partial(ours, model=int8), "int8"),
        }
        for batch in (1, 4, 16):
            sahi = partial(c.sahi_predict, source=self.images, weights=weights, threads=self.threads, batch=batch)
            rows[f"SAHI, batch {batch}"] = (sahi, "float32")
        self._table("Tiled predict", rows, passes=0)

    def _exported(self, exporter: Any, name: str, **settings: Any) -> str:
        race({name: partial(exporter, folder=self.work / name, data=self.small_data, **settings)}, 1)
        return str(next((self.work / name).glob("*_openvino_model")))

    def _table(self, title: str, rows: dict[str, tuple[Any, str]], passes: int) -> None:
        """`passes` is the arithmetic of one image in forward passes of R50, or 0 if it is not R50."""
        measured: dict[str, Measurement] = race({name: row[0] for name, row in rows.items()}, self.rounds)
        first = next(iter(measured.values()))
        print(f"\n| {title} | Precision | Threads | ms an image | To row 1 | Peak MB | Of matmul rate |")
        print("|---" * 7 + "|")
        for name, result in measured.items():
            precision = rows[name][1]
            gflops = passes * self.gflops[c.OURS if name.startswith("ours") else "rtdetr-r50.yaml"]
            share = (
                f"{gflops / result.seconds / self.rates[precision]:.0%}" if gflops and precision in self.rates else ""
            )
            threads = "" if "OpenVINO" in name else result.threads  # it has its own pool
            cells = [name, precision, threads, f"{1000 * result.seconds:.0f}", f"{result.seconds / first.seconds:.2f}x"]
            print("| " + " | ".join(map(str, [*cells, result.peak_bytes >> 20, share])) + " |", flush=True)


def _matmul_rate(device: Any, dtype: Any) -> float:
    """Return GFLOP/s: the better of a matrix product and its form as a convolution, which another library runs."""
    import torch

    side = 2048 if device.type == "cpu" else 8192
    a = torch.randn(side, side, device=device).to(dtype)
    image = a.view(1, 64, side // 64, side).permute(0, 3, 1, 2)
    kernel = a.view(side, 1, 1, side).permute(0, 3, 1, 2)
    best = float("inf")
    for product in [lambda: a @ a, lambda: torch.conv2d(image, kernel)] * 8:
        started = time.perf_counter()
        product().flatten()[0].item() if device.type == "cuda" else product()
        best = min(best, time.perf_counter() - started)
    return 2 * side**3 / best / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--weights", type=Path, help="a checkpoint trained on tiles at scale 1; untrained R18 unless given"
    )
    parser.add_argument("--images", nargs="+", type=Path, help="images to predict on; generated scenes unless given")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        import pfdetr.quiet_import  # noqa: F401

        os.environ["YOLO_CONFIG_DIR"] = folder
        bench = Bench(Path(folder), chosen)
        for group in chosen.only:
            getattr(bench, group)()
