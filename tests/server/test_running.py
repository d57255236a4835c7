"""Who may call, and what happens under load. Work is held back with events, never timed."""

import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from starlette.datastructures import UploadFile
from tiny import encode, sound, spoken

from steermoe import Model, SteerMoEError
from steermoe.options import DecodeOptions, Limits
from steermoe.server import guard, run

PATH = "/v1/audio/transcriptions"
CLIP, LONG = encode(sound(0.3)), encode(spoken(*["yes", 1.5] * 60))


def send(server, content, **fields):
    try:
        return server.client.audio.transcriptions.create(file=("a.wav", content), model="default", **fields).text
    except openai.APIStatusError as error:
        return error.status_code


def begin(server, path, body=None, **headers):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)
    connection.request(
        "GET" if body is None else "POST", path, body, {k.replace("_", "-"): v for k, v in headers.items()}
    )
    return connection


def fetch(server, path, body=None, **headers):
    response = (connection := begin(server, path, body, **headers)).getresponse()
    found = response.status, response.read().decode()
    connection.close()
    return found


def until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


def active(server, count):
    until(lambda: f"steermoe_active_requests {count}.0" in fetch(server, "/metrics")[1])


@pytest.fixture
def held(core, monkeypatch):
    """The encoder waits for `go`, notes its `batches`, and runs out of memory on a clip of 777 samples."""
    original = core.encoder.lower

    def encode(clips, **how):
        encode.batches.append([*map(len, clips)])
        assert encode.go.wait(30)
        if 777 in map(len, clips):
            raise MemoryError
        return original(clips, **how)

    encode.go, encode.batches = threading.Event(), []
    monkeypatch.setattr(core.encoder, "lower", encode)
    yield encode
    encode.go.set()


def test_of_32_at_once_only_the_corrupt_one_and_the_one_out_of_memory_fail(serve, core, held):
    server, clips = serve(core), [encode(sound(0.1 + seed / 100, seed)) for seed in range(30)]
    with ThreadPoolExecutor(32) as pool:
        results = pool.map(lambda clip: send(server, clip), [*clips, b"corrupt", encode(sound(1)[:777])])
        active(server, 31)
        held.go.set()
        results = list(results)
    assert max(map(len, held.batches)) > 8
    assert results == [*(found.text for found in Model(core).transcribe_many(clips, beam=1)), 400, 413]
    assert send(server, clips[0]) == results[0]


def test_while_the_models_are_busy_health_answers_and_a_full_queue_is_429(serve, core, held):
    server = serve(core, requests=2)
    with ThreadPoolExecutor(2) as pool:
        waiting = pool.map(send, [server] * 2, [CLIP] * 2)
        active(server, 2)
        assert (fetch(server, "/health")[0], send(server, CLIP)) == (200, 429)
        held.go.set()
        assert all(isinstance(text, str) for text in waiting)
    assert f'steermoe_requests_total{{path="{PATH}",status="200"}} 2.0' in fetch(server, "/metrics")[1]


def test_a_long_upload_does_not_starve_a_short_one_and_shutdown_finishes_both(serve, core, held):
    server = serve(core)
    with ThreadPoolExecutor(2) as pool:
        long = pool.submit(send, server, LONG)
        until(lambda: held.batches)
        short = pool.submit(send, server, CLIP)
        until(lambda: server.server.config.app.state.engine._waiting)
        server.server.should_exit = True
        held.go.set()
        assert isinstance(short.result(), str) and isinstance(long.result(), str)
    assert 4800 in held.batches[1] and len(held.batches) > 3


@pytest.mark.parametrize("stream", ["true", "false"])
def test_a_client_that_goes_stops_its_work_and_its_file_is_closed(serve, core, held, monkeypatch, stream):
    server, files, original = serve(core), [], UploadFile.__init__
    monkeypatch.setattr(
        UploadFile, "__init__", lambda self, **given: files.append(given["file"]) or original(self, **given)
    )
    part = '--x\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'
    form = (
        f"{part.format('stream', '')}{stream}\r\n{part.format('file', '; filename=a')}".encode()
        + LONG
        + b"\r\n--x--\r\n"
    )
    connection = begin(server, PATH, form, Content_Type="multipart/form-data; boundary=x")
    until(lambda: held.batches)
    connection.close()
    active(server, 0)
    assert files[0].closed
    held.go.set()
    send(server, CLIP)
    assert held.batches[1:] == [[4800]]


def test_limits_on_bytes_and_on_hours(serve, core):
    server, silence = serve(core, megabytes=0.1, hours=0.05), encode(np.zeros(200 * 16000), "flac", "flac")
    unstated = silence[:22] + bytes(4) + silence[26:]  # the header's count of samples
    understated = silence[:22] + (16000).to_bytes(4) + silence[26:]
    assert (
        len(silence) < 100_000
        and [send(server, file) for file in (silence, unstated, understated, encode(sound(4)))] == [413] * 4
    )
    assert fetch(server, "/v1/chat/completions", iter([b" " * 60_000] * 2))[0] == 413


def test_a_playlist_opens_nothing(serve, core, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(CLIP)
    assert send(serve(core), b"ffconcat version 1.0\nfile other.wav\n") == 400


def test_other_origins_and_names_are_refused(serve, core):
    server = serve(core)
    assert fetch(server, "/v1/models", Origin=server.url)[0] == 200
    for headers in ({"Origin": "http://other.example"}, {"Origin": "null"}, {"Host": "other.example"}):
        assert fetch(server, PATH, b"", **headers)[0] == fetch(server, "/v1/models", **headers)[0] == 403


def test_a_key_guards_all_but_health_and_the_page(serve, core):
    server = serve(core, key="secret")
    assert [fetch(server, path)[0] for path in ("/", "/health", "/metrics", "/v1/models")] == [200, 200, 401, 401]
    assert isinstance(send(server, CLIP), str)
    with pytest.raises(openai.AuthenticationError):
        server.client.with_options(api_key="wrong").models.list()


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [("/nowhere", None, 404), (PATH, None, 405), (PATH, b"{}", 400), ("/v1/chat/completions", b"{", 400)],
)
def test_every_error_has_the_one_form(serve, core, path, body, status):
    found, text = fetch(serve(core), path, body)
    assert (found, set(json.loads(text)["error"])) == (status, {"message", "type", "param", "code"})


def test_another_address_needs_a_key_and_is_refused_before_anything_is_opened():
    with pytest.raises(SteerMoEError, match="STEERMOE_API_KEY"):
        run.serve(None, DecodeOptions(), "0.0.0.0", 0, None, Limits())


def test_an_upload_that_stalls_gives_up_its_place(serve, core, monkeypatch):
    monkeypatch.setattr(guard, "STALLED", 0.05)
    assert fetch(serve(core), "/v1/chat/completions", b"{", Content_Length="99")[0] == 408
