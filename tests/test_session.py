import pytest
import torch
from tiny import LANGUAGES, Killed, build, encode, kill_at, note_calls, sound

from steermoe import Model, SteerMoEError, session
from steermoe.decoding.turns import End, Turn, map_turns
from steermoe.models.decoders.base import Alignment
from steermoe.models.search import Hypothesis, token_budget
from steermoe.options import DecodeOptions
from steermoe.session import Session, advance, recognize

MODES = ["draft", "joint", "llm"]


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize("mode", MODES)
def test_a_batch_gives_what_its_clips_give_alone(whisper, llm, mode, beam):
    core, options = build(whisper, llm, {"evidence": "audio", "audio": {"llm": 0.5}}), DecodeOptions(mode, beam)
    turns = [Turn(str(seconds), sound(seconds, seed)) for seed, seconds in enumerate((0.5, 29, 1.3))]
    alone = [next(recognize(core, [turn], options)) for turn in turns]
    assert len({transcript.text for transcript in alone}) == 3
    assert list(recognize(core, turns, options)) == alone
    assert list(recognize(core, turns[::-1], options)) == alone[::-1]


@pytest.mark.parametrize("mode", MODES)
def test_a_decoder_that_never_ends_is_bounded_and_marked(core, mode):
    for model, ends in ((core.decoder.model, [core.decoder.end]), (core.llm.model, list(core.llm.stops))):
        never = torch.tensor(ends)
        model.get_output_embeddings().register_forward_hook(lambda _, __, out, n=never: out.index_fill(-1, n, -1e9))
    transcript = Model(core).transcribe(sound(0.5), rate=16000, decode=mode)
    assert transcript.runaway
    assert 0 < len(transcript.text) <= token_budget(0.5)


def test_a_draft_never_loads_the_llm(core):
    Model(core).transcribe(sound(0.5), rate=16000, decode="draft")
    assert not {"exact", "fast"} & vars(core.llms).keys()
    Model(core).ask("Why?", max_tokens=1)
    assert "exact" in vars(core.llms)


@pytest.mark.parametrize("mode", MODES)
def test_language_is_decided_for_each_turn(core, mode):
    allowed = [("de",), ("th",), ("zh", "en"), ()]
    found = recognize(core, [Turn("", sound(0.3), languages) for languages in allowed], DecodeOptions(mode, 1))
    for languages, transcript in zip(allowed, found, strict=True):
        assert transcript.language in (languages or LANGUAGES)


@pytest.mark.parametrize(("tag", "code"), [("en", "en"), ("EN", "en"), ("zh-CN", "zh"), (" de_AT", "de")])
def test_language_tags_are_normalised(core, tag, code):
    assert Model(core).transcribe(sound(0.3), rate=16000, language=tag, beam=1).language == code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "xx"}, "'xx': choose from de, en, th, zh"),
        ({"beam": 0}, "from 1 to 32"),
        ({"decode": "fast"}, "joint, llm, draft"),
    ],
)
def test_bad_options_are_refused_with_the_choices(core, options, message):
    with pytest.raises(SteerMoEError, match=message):
        Model(core).transcribe(sound(0.3), rate=16000, **options)


def test_turns_are_read_only_a_window_ahead_and_errors_keep_their_place(core):
    read, error = [], SteerMoEError("broken")

    def turns():
        for index in range(10_000):
            read.append(index)
            yield error if index == 1 else Turn(str(index), sound(0.01))

    results = map_turns(core, lambda batch: [turn.id for turn in batch], turns())
    assert [next(results) for _ in range(3)] == ["0", error, "2"]
    assert len(read) < 500


@pytest.mark.parametrize("kind", ["whisper", "parakeet", "tdt"])
def test_any_number_of_samples_is_heard_and_timed(encoders, llm, kind):
    lengths = [1, 2, 159, 160, 161, 319, 320, 321, 399, 400, 1279, 1281]
    clips = [encode(sound(1)[:length]) for length in lengths]
    found = Model(build(encoders[kind], llm)).transcribe_many(clips, beam=1, words=True, keywords=["abab"])
    for (segment,), length in zip((transcript.segments for transcript in found), lengths, strict=True):
        assert segment.end == round(length / 16000, 3)
        assert all(0 <= word.start <= word.end <= segment.end for word in segment.words)


def conversation(core, seed, **options):
    """A closed session that has three turns and an end to decode."""
    opened = Session(core, DecodeOptions(beam=2, **options))
    turns = [Turn(f"{seed}.{index}", sound(0.5 + index / 3, 3 * seed + index), session="s") for index in range(3)]
    opened.push([*turns, End(str(seed))])
    opened.close()
    return opened


def outcome(events):
    return [
        event if isinstance(event, End) else (event.segment.text, bool(event.segment.words), event.turn.context)
        for event in events
    ]


def test_sessions_that_share_batches_give_what_each_gives_alone(encoders, llm, monkeypatch):
    core = build(encoders["tdt"], llm)
    per_turn = [{"context": "both"}, {"context": "past", "words": True}, {"context": "none", "keywords": ["Al"]}]
    alone = [outcome(conversation(core, seed, **options).events()) for seed, options in enumerate(per_turn)]
    searches = note_calls(monkeypatch, core.decoder, "search")
    together = advance([conversation(core, seed, **options) for seed, options in enumerate(per_turn)])
    assert [*map(outcome, together)] == alone and [*map(len, alone)] == [4] * 3
    assert len(searches[0][1]) == 9


@pytest.mark.parametrize("step", ["identify", "first_pass", "second_pass", "finalize"])
def test_a_step_that_failed_can_be_tried_again(encoders, llm, monkeypatch, step):
    core = build(encoders["tdt"], llm)
    expected, broken = outcome(conversation(core, 0, context="both").events()), conversation(core, 0, context="both")
    kill_at(monkeypatch, session, step, 1)
    with pytest.raises(Killed):
        broken.events()
    assert outcome(broken.events()) == expected
    assert broken.events() == []


def test_word_times_leave_out_the_silence_before_a_short_clip(whisper, llm, monkeypatch):
    core = build(whisper, llm, lead=0.3)
    monkeypatch.setattr(core.decoder, "search", lambda *_: [[Hypothesis("Yes", -1.0, 2)]])
    monkeypatch.setattr(core.decoder, "align", lambda *_: [Alignment([0], [15, 35], [-0.1])])
    (segment,) = Model(core).transcribe(sound(0.4), rate=16000, words=True).segments
    assert [(word.start, word.end, word.confidence) for word in segment.words] == [(0.0, 0.4, 0.905)]
