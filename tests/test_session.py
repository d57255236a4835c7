import pytest
import torch
from tiny import LANGUAGES, build, encode, sound

from steermoe import Model, SteerMoEError
from steermoe.decoding.pipeline import recognize
from steermoe.decoding.turns import Turn, map_turns
from steermoe.models.search import token_budget
from steermoe.options import DecodeOptions

MODES = ["draft", "joint", "llm"]


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize("mode", MODES)
def test_a_batch_gives_what_its_clips_give_alone(whisper, llm, mode, beam):
    network, options = build(whisper, llm, {"evidence": "audio", "audio": 0.5}), DecodeOptions(mode, beam)
    turns = [Turn(str(seconds), sound(seconds, seed)) for seed, seconds in enumerate((0.5, 29, 1.3))]
    alone = [next(recognize(network, [turn], options)) for turn in turns]
    assert len({transcript.text for transcript in alone}) == 3
    assert list(recognize(network, turns, options)) == alone
    assert list(recognize(network, turns[::-1], options)) == alone[::-1]


@pytest.mark.parametrize("mode", MODES)
def test_a_decoder_that_never_ends_is_bounded_and_marked(network, mode):
    for model, ends in ((network.decoder.model, [network.decoder.end]), (network.llm.model, list(network.llm.stops))):
        never = torch.tensor(ends)
        model.get_output_embeddings().register_forward_hook(lambda _, __, out, n=never: out.index_fill(-1, n, -1e9))
    transcript = Model(network).transcribe(sound(0.5), rate=16000, decode=mode)
    assert transcript.runaway
    assert 0 < len(transcript.text) <= token_budget(0.5)


def test_a_draft_never_loads_the_llm(network):
    Model(network).transcribe(sound(0.5), rate=16000, decode="draft")
    assert "llm" not in vars(network)


@pytest.mark.parametrize("mode", MODES)
def test_language_is_decided_for_each_turn(network, mode):
    allowed = [("de",), ("th",), ("zh", "en"), ()]
    found = recognize(network, [Turn("", sound(0.3), languages) for languages in allowed], DecodeOptions(mode, 1))
    for languages, transcript in zip(allowed, found, strict=True):
        assert transcript.language in (languages or LANGUAGES)


@pytest.mark.parametrize(("tag", "code"), [("en", "en"), ("EN", "en"), ("zh-CN", "zh"), (" de_AT", "de")])
def test_language_tags_are_normalised(network, tag, code):
    assert Model(network).transcribe(sound(0.3), rate=16000, language=tag, beam=1).language == code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "xx"}, "'xx': choose from de, en, th, zh"),
        ({"beam": 0}, "from 1 to 32"),
        ({"decode": "fast"}, "joint, llm, draft"),
    ],
)
def test_bad_options_are_refused_with_the_choices(network, options, message):
    with pytest.raises(SteerMoEError, match=message):
        Model(network).transcribe(sound(0.3), rate=16000, **options)


def test_turns_are_read_only_a_window_ahead_and_errors_keep_their_place(network):
    read, error = [], SteerMoEError("broken")

    def turns():
        for index in range(10_000):
            read.append(index)
            yield error if index == 1 else Turn(str(index), sound(0.01))

    results = map_turns(network, lambda batch: [turn.id for turn in batch], turns())
    assert [next(results) for _ in range(3)] == ["0", error, "2"]
    assert len(read) < 500


@pytest.mark.parametrize("kind", ["whisper", "parakeet"])
def test_any_number_of_samples_is_heard_and_timed(encoders, llm, kind):
    lengths = [1, 2, 159, 160, 161, 319, 320, 321, 399, 400, 1279, 1281]
    clips = [encode(sound(1)[:length]) for length in lengths]
    found = Model(build(encoders[kind], llm)).transcribe_many(clips, beam=1, words=True, keywords=["abab"])
    for (segment,), length in zip((transcript.segments for transcript in found), lengths, strict=True):
        assert segment.end == round(length / 16000, 3)
        assert all(0 <= word.start <= word.end <= segment.end for word in segment.words)
