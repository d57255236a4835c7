"""Two real processes on the CPU, against one."""

import json
import socket
import subprocess
import sys

import torch
from tiny import weights

import steermoe
from steermoe.store import WEIGHTS, read_tensors


def launch(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", *launcher, "-m", "steermoe", *map(str, arguments), "--device", "cpu"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_two_ranks_give_one_ranks_weights_and_scores(train, recipe, manifest, tmp_path):
    manifest.write_text(manifest.read_text().replace("Clip abab.", "A far longer label. " * 3))
    # Batches of three and of one, so that the ranks' shares are unequal or empty.
    settings = ["stages.steer.steps=7", "stages.steer.batch_seconds=9", "stages.read.epochs=1", "augment.join=0"]
    alone = train("alone", *settings)
    printed = launch("train", recipe, "--train", manifest, "--output", tmp_path / "two", "run.accumulate=2", *settings)
    torch.testing.assert_close(read_tensors(tmp_path / "two" / WEIGHTS), weights(alone), atol=2e-4, rtol=0)
    assert printed == f"{alone.summary()}\nsaved in {tmp_path / 'two'}\n"

    manifest.write_text("".join(manifest.read_text().splitlines(True)[1:8]))
    steermoe.load(alone.folder).evaluate(manifest).save(tmp_path / "one")
    launch("evaluate", manifest, "--model", alone.folder, "--output", tmp_path / "both")
    for name in ("hypotheses.jsonl", "report.json"):
        assert (tmp_path / "both" / name).read_text() == (tmp_path / "one" / name).read_text()
    assert json.loads((tmp_path / "both/report.json").read_text())["rows"] == 6
