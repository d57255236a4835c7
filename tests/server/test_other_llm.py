"""`--llm URL`, with steermoe's own server as the LLM's, and with one that misbehaves."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
from tiny import sound

from steermoe import Model, Segment, SteerMoEError, Transcript
from steermoe.chat import remote


def chunk(text, reason=None):
    return f"data: {json.dumps({'choices': [{'delta': {'content': text}, 'finish_reason': reason}]})}\n\n"


@pytest.fixture
def mock():
    """Starts a server that answers each request with what `respond` makes of it: a status and a body."""
    servers = []

    def start(respond):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                status, body = respond(self.headers, self.rfile.read(int(self.headers["Content-Length"])).decode())
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode())

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}/v1#some"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_server_answers_in_a_stream_as_its_llm_does(serve, core, monkeypatch):
    monkeypatch.setenv(remote.KEY, "secret")
    model = Model(core, f"{serve(core, key='secret').url}/v1")
    pieces = list(model.ask_stream("Why?", max_tokens=20))
    assert len(pieces) > 1 and "".join(pieces) == Model(core).ask("Why?", max_tokens=20)


def test_only_text_and_its_own_key_go_there_and_the_key_is_never_shown(core, mock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "another's")
    monkeypatch.setenv("OPENAI_ORG_ID", "another's")
    monkeypatch.setenv(remote.KEY, "secret")
    seen = []
    url = mock(lambda *got: seen.append(got) or (401, json.dumps({"error": {"message": "secret is wrong"}})))
    with pytest.raises(SteerMoEError, match=r"\[the key\] is wrong; its key is read from"):
        Model(core, url).ask("Who?", sound(0.8), rate=16000)
    ((headers, body),) = seen
    assert headers["Authorization"] == "Bearer secret" and "another's" not in str(headers)
    assert {type(message["content"]) for message in json.loads(body)["messages"]} == {str}


def test_a_prompt_is_shortened_to_the_servers_context(core, mock):
    refusal = 400, json.dumps({"error": {"message": "the request exceeds the available context size"}})
    url = mock(lambda _, body: (200, chunk("Yes.", "stop")) if len(body) < 4000 and "swordfish" in body else refusal)
    texts = [*(f"This is item {index}." for index in range(900)), "The password is swordfish."]
    assert Model(core, url).ask("A password?", Transcript("", tuple(Segment(0, 1, t, "en") for t in texts))) == "Yes."


@pytest.mark.parametrize(
    ("respond", "cause"),
    [(lambda *_: (200, chunk("Half")), "broke off"), (lambda *_: time.sleep(1) or (200, ""), "timed out")],
)
def test_a_server_that_breaks_off_or_stalls_is_an_error(serve, core, mock, monkeypatch, respond, cause):
    monkeypatch.setattr(remote, "PATIENCE", 0.5)
    client = serve(core, llm=mock(respond)).client
    with pytest.raises(openai.APIStatusError, match=cause) as caught:
        client.chat.completions.create(model="default", messages=[{"role": "user", "content": "Why?"}])
    assert caught.value.status_code == 502
