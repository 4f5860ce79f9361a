import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from pfdetr import PFDETR
from pfdetr.engine import checkpoint
from tests.helpers import TINY

# Forks a run for each line of its input, which spares each the seconds that a first run spends on imports.
LAUNCHER = """
import gc, os, sys
from pfdetr import PFDETR
from pfdetr.cli import main
out = os.dup(1)
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
PFDETR(sys.argv[1]).train(data=sys.argv[2], imgsz=64, epochs=1, plots=False)
os.dup2(out, 1)
gc.freeze()  # else each collection in a child copies every page
for line in sys.stdin:
    if not (child := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os._exit(main(line.split()))
    print(child, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_run_killed_at_any_moment_resumes_to_the_same_weights(few_scenes):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LAUNCHER, TINY, few_scenes], env=environment, **pipes) as launcher:

        def start(command):
            print(command, file=launcher.stdin, flush=True)
            return int(launcher.stdout.readline())

        def begin(name):
            """Start a run, and return once it has a folder to resume."""
            child = start(
                f"train model={TINY} data={few_scenes} imgsz=64 epochs=3 plots=False verbose=False name={name}"
            )
            last, deadline = Path("runs/detect", name, "weights/last.pt"), time.time() + 60
            while not last.exists() and time.time() < deadline:
                time.sleep(0.002)
            return child, last

        _, straight = begin("straight")
        started = time.time()
        assert launcher.stdout.readline() == "0\n"
        duration, expected = time.time() - started, PFDETR(straight).model.state_dict()

        moments, resumed = random.Random(0), 0
        for attempt in range(60):
            child, last = begin(f"killed{attempt}")
            time.sleep(moments.uniform(0, duration))
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGINT if attempt % 4 == 0 else signal.SIGKILL)
            launcher.stdout.readline()
            if "raw_weights" in checkpoint.load(last):  # else it had finished
                start(f"train resume={last}")
                assert launcher.stdout.readline() == "0\n"
                resumed += 1
            torch.testing.assert_close(PFDETR(last).model.state_dict(), expected, rtol=0, atol=0)
            assert len(last.parent.with_name("results.csv").read_text().splitlines()) == 1 + 3
            assert last.parent.with_name("metrics.json").is_file()
            if resumed == 20:
                break
        assert resumed == 20
