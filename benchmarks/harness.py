"""Times contenders in turn, each in a process of its own, so that none inherits another's threads or memory."""

import multiprocessing
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

WARM_UP_ROUNDS = 2


class Turn:
    """Calling it ends the contender's timed turn, and waits for its next."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe, self.started = pipe, 0.0

    def __call__(self, items: int = 1) -> None:
        torch = sys.modules.get("torch")
        on_gpu = torch is not None and torch.cuda.is_initialized()
        if on_gpu:
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self.started
        peak = torch.cuda.max_memory_allocated() if on_gpu else peak_memory()
        self.pipe.send((seconds / items, peak, torch.get_num_threads() if torch else 1))
        if not self.pipe.recv():
            os._exit(0)
        self.started = time.perf_counter()


@dataclass(frozen=True)
class Measurement:
    seconds: float  # an item, the median over rounds
    peak_bytes: int
    threads: int


def race(contenders: dict[str, Callable[[Turn], None]], rounds: int) -> dict[str, Measurement]:
    """Run each contender, which calls its `Turn` when it is ready and then after every piece of work."""
    context = multiprocessing.get_context("spawn")
    pipes, processes, reports = {}, [], {name: [] for name in contenders}
    for name, contender in contenders.items():
        pipes[name], theirs = context.Pipe()
        processes.append(context.Process(target=_serve, args=(contender, theirs)))
        processes[-1].start()
        theirs.close()
        pipes[name].recv()
    for _ in range(WARM_UP_ROUNDS + rounds):
        for name, pipe in pipes.items():
            time.sleep(0.05)  # the last contender's threads stop spinning
            pipe.send(True)
            reports[name].append(pipe.recv())
    for pipe, process in zip(pipes.values(), processes, strict=True):
        pipe.send(False)
        process.join()
    return {
        name: Measurement(statistics.median(report[0] for report in rows[WARM_UP_ROUNDS:]), *rows[-1][1:])
        for name, rows in reports.items()
    }


def peak_memory() -> int:
    """Read Linux's own count: `getrusage` would report the parent's peak, which a child inherits."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _serve(contender: Callable[[Turn], None], pipe: Connection) -> None:
    os.environ |= {"YOLO_VERBOSE": "false", "YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
    sys.modules["openvino_telemetry"] = None
    sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    contender(Turn(pipe))
