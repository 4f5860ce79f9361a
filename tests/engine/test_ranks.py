import json
import os
import subprocess
import sys
from pathlib import Path

import cloudpickle
import torch

from pfdetr import graph
from pfdetr.engine import training
from tests.helpers import TINY

# What Ultralytics' launcher runs in each worker, with two CPU processes standing in for two GPUs.
WORKER = """
import os, sys, torch
from unittest.mock import patch
state = torch.load("state.pt", weights_only=False)
trainer = state["trainer"](overrides=state["args"])
trainer.model, trainer.world_size, trainer.args.workers = state["model"], 2, 1
rank, wrap = int(os.environ["RANK"]), torch.nn.parallel.DistributedDataParallel
trainer._setup_ddp = lambda: torch.distributed.init_process_group("gloo", sys.argv[1], rank=rank, world_size=2)
with patch.object(torch.nn.parallel, "DistributedDataParallel", lambda model, device_ids, **more: wrap(model, **more)):
    trainer.train()
network = trainer.model.module
settings = [network.criterion.ratio, trainer.recipe.clip, trainer.view.tile]
torch.save([settings, [parameter.detach() for parameter in network.parameters()]], f"rank{rank}.pt")
"""


def test_two_workers_get_our_settings_stay_in_step_and_score_every_image(quick, tmp_path):
    given = quick | {"data": str(quick["data"]), "nwd": 0.125, "clip": 0.5, "tile": 64, "epochs": 2}
    parent = training.new_run(graph.read_graph(TINY), lambda _: None, given, None)
    torch.save({"trainer": type(parent), "args": vars(parent.args), "model": parent.model}, "state.pt", cloudpickle)
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    workers = []
    for rank in "01":
        environment = (
            os.environ | loopback | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
        )
        command = [sys.executable, "-c", f"import pfdetr.quiet_import{WORKER}", (tmp_path / "meet").as_uri()]
        workers.append(subprocess.Popen(command, env=environment))
    try:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (torch.load(f"rank{rank}.pt") for rank in "01")
    assert first[0] == second[0] == [0.125, 0.5, 64]
    torch.testing.assert_close(first[1], second[1], rtol=0, atol=0)
    assert not torch.equal(first[1][0], next(parent.model.parameters()))
    scored = json.loads(Path("runs/detect/train/predictions.json").read_text())
    assert {row["image_id"] for row in scored} == {"val0000", "val0001"}
