"""The official client against a real server. Raw JSON is validated strictly against the client's own types."""

import base64
import json

import openai
import pytest
from openai.types import Model as ModelCard
from openai.types import audio, chat
from pydantic import TypeAdapter
from tiny import encode, sound, spoken

from steermoe import Model, session
from steermoe.models.search import Hypothesis
from steermoe.transcripts.formats import FORMATS

CLIP = encode(sound(0.6))
LONG = encode(spoken("yes", 31, "no"))


@pytest.fixture
def client(serve, core):
    return serve(core).client


def transcribe(client, content=CLIP, **fields):
    return client.audio.transcriptions.with_raw_response.create(
        file=("a.wav", content), **{"model": "default"} | fields
    )


def complete(client, content="Why?", **fields):
    fields = {"model": "default", "messages": [{"role": "user", "content": content}], "max_tokens": 12} | fields
    return client.chat.completions.with_raw_response.create(**fields)


def body(response):
    return response.http_response.read()


def events(response, kind):
    *blocks, last, _ = body(response).decode().split("\n\n")
    assert last == "data: [DONE]"
    return [TypeAdapter(kind).validate_json(block.removeprefix("data: "), strict=True) for block in blocks]


def test_models(client):
    (card,) = json.loads(body(client.models.with_raw_response.list()))["data"]
    assert ModelCard.model_validate(card, strict=True).id == client.models.retrieve("default").id == "default"


@pytest.mark.parametrize(("format", "ours"), [("text", "txt"), ("srt", "srt"), ("vtt", "vtt")])
def test_plain_formats_are_those_of_the_command_line(client, core, format, ours):
    expected = Model(core).transcribe(LONG, beam=1, words=True, language="de")
    assert transcribe(client, LONG, response_format=format, language="de").parse() == FORMATS[ours](expected)


def test_a_translation(client, core, monkeypatch):
    monkeypatch.setattr(core.decoder, "translate", lambda _, languages, __: [Hypothesis(f"From {languages}.", -1.0, 3)])
    fields = {"file": ("a.wav", CLIP), "model": "whisper-1", "extra_body": {"language": "de"}}
    assert client.audio.translations.create(**fields, temperature=0).text == "From ['de']."
    verbose = client.audio.translations.with_raw_response.create(**fields, response_format="verbose_json")
    assert audio.TranslationVerbose.model_validate_json(body(verbose), strict=True).language == "english"


def test_json_formats(client, core):
    text = Model(core).transcribe(LONG, beam=1).text
    assert audio.Transcription.model_validate_json(body(transcribe(client, LONG)), strict=True).text == text
    response = transcribe(client, LONG, response_format="verbose_json", timestamp_granularities=["word", "segment"])
    verbose = audio.TranscriptionVerbose.model_validate_json(body(response), strict=True)
    assert verbose.text == text and verbose.segments[0].start <= verbose.words[-1].start < verbose.duration
    response = transcribe(client, LONG, response_format="diarized_json", chunking_strategy="auto")
    assert audio.TranscriptionDiarized.model_validate_json(body(response), strict=True).segments[0].speaker == "A"


def test_prompt_and_keywords_reach_the_context(client, monkeypatch):
    seen, original = [], session.second_pass
    monkeypatch.setattr(session, "second_pass", lambda *given: seen.extend(given[0]) or original(*given))
    transcribe(client, prompt="Before this.", keywords=["Zoë", "Al"], languages=["de", "th"], temperature=0)
    assert (seen[0].context.past[0].text, seen[0].context.keywords) == ("Before this.", ("Zoë", "Al"))
    assert seen[0].item.turn.languages == ("de", "th")


@pytest.mark.parametrize("format", ["json", "diarized_json"])
def test_streamed_transcripts_add_up(client, format):
    *parts, done = events(transcribe(client, LONG, stream=True, response_format=format), audio.TranscriptionStreamEvent)
    assert "".join(getattr(part, "delta", "") for part in parts) == done.text != ""
    assert any(part.type == "transcript.text.segment" for part in parts) == (format == "diarized_json")
    assert list(transcribe(client, LONG, stream=True, response_format=format).parse())[-1].text == done.text


def test_chat_is_the_python_answer_with_and_without_audio(client, core):
    heard = {"type": "input_audio", "input_audio": {"data": base64.b64encode(CLIP).decode(), "format": "wav"}}
    for content, clip in [("Why?", None), ([heard, {"type": "text", "text": "Why?"}], CLIP)]:
        found = chat.ChatCompletion.model_validate_json(body(complete(client, content)), strict=True)
        assert found.choices[0].message.content == Model(core).ask("Why?", clip, max_tokens=12, beam=1)
        assert (found.choices[0].finish_reason, found.usage.completion_tokens) == ("length", 12)


def test_several_turns_are_the_stock_template_and_a_reply_can_be_sent_back(client, core):
    reply = complete(client).parse().choices[0].message
    turns = [{"role": "system", "content": "Be brief. "}, {"role": "user", "content": "Why?"}]
    last = {"role": "user", "content": "And?"}
    usage = complete(client, messages=[*turns, reply, last]).parse().usage
    said = [*turns, {"role": "assistant", "content": reply.content}, last]
    assert usage.prompt_tokens == len(
        core.llm.chat.tokenizer.apply_chat_template(said, add_generation_prompt=True)["input_ids"]
    )


def test_a_temperature_samples_and_a_seed_repeats_it(client):
    answers = [complete(client, temperature=2, seed=seed).parse().choices[0].message.content for seed in (1, 1, 2)]
    assert answers[0] == answers[1] != answers[2]


def test_streamed_chinese_and_emoji_come_in_whole_characters(client, core):
    tokens = iter([0, *core.llm.chat.target(text := "你好 🙂 world")])  # the first pass only reads the prompt

    def dictate(layer, given, logits):
        logits[..., next(tokens) if logits.shape[0] == 1 else 0] = 1e4

    assert core.llm._opening is not None
    core.llm.model.get_output_embeddings().register_forward_hook(dictate)
    *chunks, last = events(
        complete(client, stream=True, max_tokens=99, stream_options={"include_usage": True}), chat.ChatCompletionChunk
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert (chunks[-1].choices[0].finish_reason, last.choices, last.usage.completion_tokens) == ("stop", [], 18)


@pytest.mark.parametrize(
    ("call", "fields", "status", "named"),
    [
        (transcribe, {"content": b"Dear diary"}, 400, "a.wav"),
        (transcribe, {"content": b"", "stream": True}, 400, "is empty"),
        (transcribe, {"content": CLIP[:30]}, 400, "cut off"),
        (transcribe, {"content": CLIP[:20] + b"\x34\x12" + CLIP[22:]}, 400, "codec"),
        (
            complete,
            {
                "content": [
                    {"type": "transcript", "transcript": [{"text": "Hi."}]},
                    {"type": "text", "text": "a" * 1900},
                ]
            },
            400,
            "no room",
        ),
        (transcribe, {"language": "xx"}, 400, "choose from"),
        (transcribe, {"model": "whisper-9"}, 404, "default"),
        (transcribe, {"temperature": 1.5}, 400, "temperature"),
        (transcribe, {"include": ["logprobs"]}, 400, "include"),
        (transcribe, {"known_speaker_names": ["Al"]}, 400, "known_speaker_names"),
        (transcribe, {"timestamp_granularities": ["word"]}, 400, "timestamp_granularities"),
        (transcribe, {"response_format": "pdf"}, 400, "response_format"),
        (transcribe, {"keywords": list(map(str, range(1001)))}, 400, "at most"),
        (complete, {"tools": [{"type": "function"}]}, 400, "tools"),
        (complete, {"n": 2}, 400, "n"),
        (complete, {"messages": []}, 400, "messages"),
        (complete, {"content": "word " * 9000, "stream": True}, 400, "shorten"),
        (complete, {"content": [{"type": "audio_url", "audio_url": {"url": "file:a.wav"}}]}, 400, "audio_url"),
        (complete, {"content": [{"type": "input_audio", "input_audio": {"data": "a", "format": "wav"}}]}, 400, "data"),
    ],
)
def test_bad_input_is_refused_by_name(client, call, fields, status, named):
    with pytest.raises(openai.APIStatusError) as caught:
        call(client, **fields)
    error = caught.value.response.json()["error"]
    assert (caught.value.status_code, set(error)) == (status, {"message", "type", "param", "code"})
    assert named in error["message"]


def test_a_damaged_upload_gives_its_words_and_names_the_loss(serve, core):
    transcribe, file = serve(core).client.audio.transcriptions, ("a.wav", encode(sound(2.0))[:32000])
    assert transcribe.create(model="default", file=file).lost == [{"start": pytest.approx(1, abs=0.01), "end": None}]
    plain = transcribe.with_raw_response.create(model="default", file=file, response_format="srt")
    assert "lost from 1.00 s on" in plain.headers["Steermoe-Warning"]


def test_what_clients_commonly_send_works(client):
    found = transcribe(
        client, model="whisper-1", temperature=0.2, language="de", response_format="verbose_json"
    ).parse()
    assert found.language == "german" and found.text == transcribe(client, language="de").parse().text
    plain = complete(client, "Ann: Why?").parse().choices[0].message.content
    named = {"messages": [{"role": "user", "name": "Ann", "content": "Why?"}], "metadata": {"trace": "1"}}
    assert complete(client, temperature=2, top_p=0.001, **named).parse().choices[0].message.content == plain


def test_an_answer_ends_before_its_stop_also_in_a_stream(serve, core, monkeypatch):
    monkeypatch.setattr(core.llm, "spell", lambda tokens: "one, and two. And three"[: len(tokens)])
    client, fields = serve(core).client, {"stop": ["and three", ". And"], "max_tokens": 30}
    (choice,) = complete(client, **fields).parse().choices
    assert (choice.message.content, choice.finish_reason) == ("one, and two", "stop")
    chunks = complete(client, stream=True, **fields).parse()
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "one, and two"


def test_only_listed_origins_may_call(serve, core):
    client = serve(core, key="secret", origins=("https://a.example",)).client
    allowed = transcribe(client, extra_headers={"Origin": "https://a.example"})
    assert allowed.headers["access-control-allow-origin"] == "https://a.example"
    with pytest.raises(openai.PermissionDeniedError):
        transcribe(client, extra_headers={"Origin": "https://a.example.org"})
