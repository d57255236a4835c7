import socket
import threading
import time
from dataclasses import dataclass

import openai
import pytest
import uvicorn

from steermoe import Model
from steermoe.options import DecodeOptions, Limits
from steermoe.server.run import create_app


@dataclass
class Running:
    url: str
    client: openai.OpenAI
    server: uvicorn.Server
    thread: threading.Thread

    def stop(self):
        self.server.should_exit = True
        self.thread.join(30)


@pytest.fixture
def serve():
    """Start a real server on a free port of loopback."""
    started = []

    def start(core, key=None, beam=1, context=None, llm=None, **limits):
        listener = socket.create_server(("127.0.0.1", 0))
        app = create_app(Model(core, llm), DecodeOptions(beam=beam, context=context), key, Limits(**limits))
        server, url = (
            uvicorn.Server(uvicorn.Config(app, log_level="warning")),
            f"http://127.0.0.1:{listener.getsockname()[1]}",
        )
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=key or "none", max_retries=0, timeout=120)
        started.append(
            Running(url, client, server, threading.Thread(target=server.run, args=([listener],), daemon=True))
        )
        started[-1].thread.start()
        while not server.started:
            time.sleep(0.01)
        return started[-1]

    yield start
    for running in started:
        running.client.close()
        running.stop()
