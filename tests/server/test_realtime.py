"""The official client's realtime sessions. Each event is validated strictly against the client's own types."""

import base64
import json
import time

import pytest
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from tiny import build, encode, spoken
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from steermoe.server import guard

TALK = spoken(0.5, "meeting", 1.5, "yes", 1.5)
ABOUT = "conversation.item.input_audio_transcription"
EVENT = TypeAdapter(RealtimeServerEvent)


@pytest.fixture
def core(encoders, llm):
    return build(encoders["tdt"], llm)


def session_of(running):
    options = {"extra_query": {"intent": "transcription"}, "websocket_connection_options": {"proxy": None}}
    return running.client.realtime.connect(**options)


def socket_of(running, query="?intent=transcription", **options):
    return connect(f"{running.url.replace('http', 'ws')}/v1/realtime{query}", proxy=None, **options)


def append(session, content, size=4801):
    for start in range(0, len(content), size):
        session.input_audio_buffer.append(audio=base64.b64encode(content[start : start + size]).decode())


def until(session, kind, count=1):
    events = []
    while sum(event["type"] == kind for event in events) < count:
        events.append(json.loads(raw := session.recv_bytes()))
        if b"steermoe." not in raw:
            EVENT.validate_json(raw, strict=True)
    return events


def update(session, include=(), **given):
    session.session.update(session={"type": "transcription", "audio": {"input": given}, "include": list(include)})
    return until(session, "session.updated")[-1]["session"]["audio"]["input"]


@pytest.mark.parametrize(
    ("format", "kind", "codec", "rate"),
    [
        ("audio/pcm", "s16le", "pcm_s16le", 24000),
        ("audio/pcmu", "mulaw", "pcm_mulaw", 8000),
        ("audio/pcma", "alaw", "pcm_alaw", 8000),
    ],
)
def test_the_server_finds_the_turns(serve, core, format, kind, codec, rate):
    with session_of(serve(core, key="secret")) as session:
        update(session, format={"type": format}, transcription={"model": "whisper-1", "language": "en"})
        append(session, encode(TALK, kind, codec, rate))
        events = until(session, f"{ABOUT}.completed", 2)
    first, second = (event for event in events if event["type"] == "input_audio_buffer.committed")
    assert second["previous_item_id"] == first["item_id"]
    own = [event for event in events if event.get("item_id") == first["item_id"] and "delta" not in event]
    assert [event["type"].rpartition(".")[2] for event in own] == [
        "speech_started",
        "speech_stopped",
        "committed",
        "completed",
    ]
    assert 200 < own[0]["audio_start_ms"] < 700 and 5500 < own[1]["audio_end_ms"] < 8000 and own[3]["transcript"]


def test_a_client_commits_and_clears_for_itself(serve, core):
    with session_of(serve(core)) as session:
        assert update(session, turn_detection=None)["turn_detection"] is None
        assert update(session, transcription={"language": "en"})["turn_detection"] is None
        append(session, encode(TALK, "s16le", rate=24000))
        session.input_audio_buffer.clear()
        session.input_audio_buffer.commit(event_id="early")
        *_, error = events = until(session, "error")
        assert (error["error"]["code"], error["error"]["event_id"]) == ("input_audio_buffer_commit_empty", "early")
        for samples in (TALK[:-24000], spoken(1)):
            append(session, encode(samples, "s16le", rate=24000))
            session.input_audio_buffer.commit()
        events += until(session, f"{ABOUT}.completed", 2)
    spoken_item, silent = (event for event in events if event["type"].endswith("completed"))
    assert spoken_item["usage"]["seconds"] == pytest.approx(len(TALK) / 16000 - 1.5, abs=0.01)
    assert spoken_item["transcript"] and silent["transcript"] == ""
    assert not any("speech_" in event["type"] for event in events)


@pytest.mark.parametrize("include", [[], ["steermoe.partials", "steermoe.revisions"]])
def test_partial_words_come_only_to_those_who_ask(serve, core, include):
    with session_of(serve(core, context="both")) as session:
        update(session, include)
        content = encode(TALK, "s16le", rate=24000)
        for start in range(0, 240_000, 24_000):
            append(session, content[start : start + 24_000], 24_000)
            time.sleep(0.1)
        session.send_raw('{"type": "steermoe.finish"}')
        kinds = [event["type"] for event in until(session, "steermoe.finished")]
    assert ("steermoe.transcription.partial" in kinds) == bool(include) and kinds.count(f"{ABOUT}.completed") == 1


@pytest.mark.parametrize(
    ("event", "named"),
    [
        ("{", "JSON"),
        ({"type": "response.create"}, "response.create"),
        ({"type": "input_audio_buffer.append", "audio": "a"}, "audio"),
        ({"type": "session.update", "session": {"voice": "x"}}, "voice"),
        ({"type": "session.update", "session": {"audio": {"input": {"transcription": {"language": "xx"}}}}}, "xx"),
    ],
)
def test_a_bad_event_is_named_and_the_session_goes_on(serve, core, event, named):
    with session_of(serve(core)) as session:
        session.send_raw(event if isinstance(event, str) else json.dumps(event))
        assert named in until(session, "error")[-1]["error"]["message"]
        append(session, encode(TALK, "s16le", rate=24000))
        until(session, f"{ABOUT}.completed")


def test_keys_origins_and_the_queue_hold_on_the_socket(serve, core):
    running, key = serve(core, key="a/b=", requests=1, origins=("https://a.example",)), {"Authorization": "Bearer a/b="}

    def status(**options):
        with pytest.raises(InvalidStatus) as refused, socket_of(running, **options):
            pass
        return refused.value.response.status_code

    assert status() == status(subprotocols=["realtime", "openai-insecure-api-key.wrong"]) == 401
    assert status(additional_headers=key, origin="https://b.example") == 403
    assert status(additional_headers=key, query="") == 400
    with socket_of(running, subprotocols=["realtime", "openai-insecure-api-key.a%2Fb%3D"], origin="https://a.example"):
        assert status(additional_headers=key) == 429


def test_a_session_ends_when_it_stalls_or_is_too_long_with_its_words(serve, core, monkeypatch):
    running = serve(core, hours=12 / 3600)
    with session_of(running) as session:
        append(session, encode(spoken("meeting", 30), "s16le", rate=24000), 10**7)
        *_, completed, error = until(session, "error")
        assert completed["transcript"] and error["error"]["code"] == "audio_too_long"
    monkeypatch.setattr(guard, "STALLED", 0.3)
    with session_of(running) as session:
        assert until(session, "error")[-1]["error"]["code"] == "request_timeout"
        with pytest.raises(ConnectionClosed):
            session.recv_bytes()


def test_a_client_that_floods_and_leaves_holds_no_other_up(serve, core):
    running = serve(core)
    with session_of(running) as flooding, session_of(running) as other:
        append(flooding, encode(spoken(*["meeting", 1] * 40), "s16le", rate=24000), 10**7)
        append(other, encode(TALK, "s16le", rate=24000), 10**7)
        until(other, f"{ABOUT}.completed", 2)
        until(flooding, f"{ABOUT}.completed")
    assert running.client.audio.transcriptions.create(model="default", file=("a.wav", encode(TALK))).text
