"""`--llm URL` against `transformers serve`, which the test starts on loopback with a tiny LLM."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from steermoe import Model, Segment, Transcript

CALL = Transcript("call", (Segment(0, 2, "We meet on Monday.", "en"),))


@pytest.fixture
def address(llm, tmp_path):
    llm = shutil.copytree(llm, tmp_path / "llm")
    (llm / "generation_config.json").unlink()  # it penalises repeats, which the server would follow and we do not
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", llm, "--host", "127.0.0.1", "--port", str(port)]
    settings = ["--device", "cpu", "--dtype", "float32"]
    with subprocess.Popen([*command, *settings], env=os.environ | {"HF_HUB_OFFLINE": "1"}) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1#{llm}"
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_its_answer_is_streamed_and_is_that_of_the_same_llm_here(core, address, monkeypatch):
    monkeypatch.setattr("steermoe.chat.dialogue.EXAMPLES_SHARE", 1)  # so that both get them, whatever their limits
    pieces = list(Model(core, address).ask_stream("When?", CALL, max_tokens=24))
    assert len(pieces) > 1
    here = Model(core).ask("When?", CALL, max_tokens=24)
    assert "".join(pieces).strip() == here.rstrip("\ufffd")  # the server drops the bytes of an unfinished character
