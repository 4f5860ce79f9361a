"""Prediction and tracking: frames through the detector, into `Results` and output files, one at a time."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
from ultralytics.utils import LOGGER
from ultralytics.utils.checks import check_imshow

from pfdetr.data.geotiff import GeoTiff
from pfdetr.data.raster import ArrayRaster
from pfdetr.engine.detector import DUPLICATE_IOU, Detector, Job
from pfdetr.engine.outputs import Outputs, annotated
from pfdetr.engine.results import Result
from pfdetr.engine.runners import Runner, default_batch
from pfdetr.engine.sources import Frame, Source
from pfdetr.errors import PFDETRError
from pfdetr.reports.pictures import preview
from pfdetr.tiling.view import View

DEFAULT_CONF = {"predict": 0.35, "track": 0.05}  # 0.35 is the bundled model's best F1; see docs/weights.md
PREVIEW_SIDE = 4096


class Predictor:
    """One call's worth of work. Callbacks get this object, with `args`, `save_dir` and the latest `results`."""

    def __init__(self, runner: Runner, view: View, args: SimpleNamespace, callbacks: Any, tracker: Any = None) -> None:
        self.args, self.callbacks, self.tracker = args, callbacks, tracker
        self.names = dict(enumerate(runner.names))
        if args.classes is not None and np.max(args.classes) >= len(self.names):
            raise PFDETRError(f"classes={args.classes}: the model's classes are {self.names}.")
        if args.show and not check_imshow():
            raise PFDETRError("show=True needs a screen, and there is none. Use save=True.")
        if args.save_json is None:
            args.save_json = args.save
        self.source = Source(args.source, view.colours, args.vid_stride, args.stream_buffer)
        conf = DEFAULT_CONF["track" if tracker else "predict"] if args.conf is None else args.conf
        batch = args.batch or default_batch(runner, view, self.source.live)
        read_ahead = runner.device.type != "cpu" and not self.source.live
        self.detector = Detector(runner, view, conf, args.iou or DUPLICATE_IOU, batch, read_ahead)
        self.writes = any((args.save, args.save_json, args.save_txt, args.save_crop, args.save_frames))
        self.save_dir: Path | None = None
        self.sequence: Any = None
        self.results: list[Result] = []

    def __iter__(self) -> Iterator[Result]:
        """Yield each frame's result. Files that could not be read are named in an error at the end."""
        self._run_callbacks("on_predict_start")
        with Outputs(self.save_dir, self.args) if self.save_dir else nullcontext() as outputs:
            for job in self.detector(map(self._start_job, self.source)):
                frame: Frame = job.tag
                try:
                    self.results = [self._result(job, frame)]
                except PFDETRError as error:
                    self.source.failures.append(str(error) if frame.path in str(error) else f"{frame.path}: {error}")
                    continue
                self._run_callbacks("on_predict_postprocess_end")
                if outputs:
                    outputs.write(frame, self.results[0])
                if self.args.verbose:
                    where = f"{frame.path}, frame {frame.number}" if frame.number else frame.path
                    LOGGER.info(f"{where}: {self.results[0].verbose()}{1000 * sum(job.seconds.values()):.0f} ms")
                self._run_callbacks("on_predict_batch_end")
                yield self.results[0]
                if self.args.show and not self._show(frame):
                    break
        if self.save_dir:
            LOGGER.info(f"Results are in {self.save_dir}")
        self._run_callbacks("on_predict_end")
        if failures := self.source.failures:
            total = len(self.source.items)
            heading = [f"{len(failures)} of {total} inputs could not be read; the rest are done."] * (total > 1)
            raise PFDETRError("\n".join(heading + failures))

    def _start_job(self, frame: Frame) -> Job:
        self._run_callbacks("on_predict_batch_start")
        return Job(frame.raster, frame)

    def _result(self, job: Job, frame: Frame) -> Result:
        if job.error:
            raise job.error
        rows = np.c_[job.boxes, job.scores.max(1), job.scores.argmax(1)]  # one class an object
        if self.args.classes is not None:
            rows = rows[np.isin(rows[:, 5], self.args.classes)]
        rows = rows[np.argsort(-rows[:, 4], kind="stable")[: self.args.max_det]]
        raster = frame.raster
        picture = raster.pixels if isinstance(raster, ArrayRaster) else preview(raster, PREVIEW_SIDE)
        if self.tracker:
            # A video is a sequence, and so is a folder of frames. `persist` joins the first to the last call's.
            sequence = (frame.name if frame.number else frame.name.parent, raster.size)
            if self.sequence not in (None, sequence):
                self.tracker.reset()
            self.sequence = sequence
            rows = self.tracker.update(rows, picture)
        place = raster.place if isinstance(raster, GeoTiff) else None
        result = Result(picture, raster.size, frame.path, self.names, rows, place, frame.number)
        result.speed = {stage: 1000 * seconds for stage, seconds in job.seconds.items()}
        result.save_dir = self.save_dir and str(self.save_dir)
        return result

    def _show(self, frame: Frame) -> bool:
        """Return False once the user presses q."""
        cv2.namedWindow("pfdetr", cv2.WINDOW_NORMAL)
        cv2.imshow("pfdetr", annotated(self.results[0], self.args))
        return bool(cv2.waitKey(1 if frame.number else 1000) != ord("q"))

    def _run_callbacks(self, event: str) -> None:
        for callback in self.callbacks[event]:
            callback(self)
