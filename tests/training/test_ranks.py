"""Two real processes on the CPU, against one."""

import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from tiny import Killed, kill_at, weights

import steermoe
from steermoe.manifest import read_manifest
from steermoe.store import WEIGHTS, read_tensors
from steermoe.training.updates import Updater
from steermoe.transcripts.formats import FORMATS

# Batches of three and of one, so that the ranks' shares are unequal or empty.
SETTINGS = ["stages.steer.steps=7", "stages.steer.batch_seconds=9", "stages.read.epochs=1", "augment.join=0"]

TORCHRUN = "torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={}"
ACCELERATE = "accelerate.commands.launch --num_processes=2 --main_process_ip=127.0.0.1 --main_process_port={}"


def launch(launcher, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", *launcher.format(port).split(), "-m", "steermoe", *map(str, arguments)]
    cpu = os.environ | {"DS_ACCELERATOR": "cpu"}
    done = subprocess.run(
        [*command, "--device", "cpu", "--dtype", "float32"], capture_output=True, text=True, timeout=600, env=cpu
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def alone(train, manifest):
    manifest.write_text(manifest.read_text().replace("Clip abab.", "A far longer label. " * 3))
    return train("alone", *SETTINGS)


def test_two_ranks_give_one_ranks_weights_and_scores(alone, recipe, manifest, tmp_path):
    two = tmp_path / "two"
    printed = launch(TORCHRUN, "train", recipe, "--train", manifest, "--output", two, "run.accumulate=2", *SETTINGS)
    torch.testing.assert_close(read_tensors(two / WEIGHTS), weights(alone), atol=2e-4, rtol=0)
    assert printed == f"{alone.summary()}\nsaved in {two}\n"

    manifest.write_text("".join(manifest.read_text().splitlines(True)[1:8]))
    steermoe.load(alone.folder, dtype="float32").evaluate(manifest).save(tmp_path / "one")
    launch(f"{ACCELERATE} --multi_gpu", "evaluate", manifest, "--model", alone.folder, "--output", tmp_path / "both")
    for name in ("hypotheses.jsonl", "report.json"):
        assert (tmp_path / "both" / name).read_text() == (tmp_path / "one" / name).read_text()
    assert json.loads((tmp_path / "both/report.json").read_text())["rows"] == 6


@pytest.mark.skipif(not find_spec("deepspeed"), reason="needs the deepspeed extra")
def test_zero2_resumes_one_ranks_run_and_gives_its_weights(alone, train, recipe, manifest, tmp_path, monkeypatch):
    kill_at(monkeypatch, Updater, "step", 3)
    with pytest.raises(Killed):
        train("two", *SETTINGS)
    two = tmp_path / "two"
    printed = launch(f"{ACCELERATE} --use_deepspeed", "train", recipe, "--train", manifest, "--output", two, *SETTINGS)
    torch.testing.assert_close(read_tensors(two / WEIGHTS), weights(alone), atol=2e-4, rtol=0)
    assert alone.summary() in printed


def test_zero2_says_what_it_needs(train):
    with pytest.raises(steermoe.SteerMoEError, match="zero2 needs"):
        train("model", "run.engine=zero2")


def test_two_ranks_transcribe_what_one_does(folder, manifest):
    model = steermoe.load(folder, dtype="float32")
    wanted = "".join(map(FORMATS["jsonl"], model.transcribe_many(read_manifest(manifest), beam=1)))
    assert launch(TORCHRUN, "transcribe", manifest, "--model", folder, "--beam", 1) == wanted
