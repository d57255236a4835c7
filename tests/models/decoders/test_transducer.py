import pytest
import torch
from tiny import build, sound
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoFeatureExtractor, ParakeetForTDT
from transformers.loss.loss_tdt import tdt_loss

from steermoe.models.decoders import transducer
from steermoe.models.decoders.transducer_search import Path, TransducerSearch, _ranked
from steermoe.models.prefix_tree import UNBIASED


@pytest.fixture(scope="module")
def core(encoders):
    return build(encoders["tdt"], None)


@pytest.mark.parametrize(
    "texts",
    [["a long one", "hi", ""], ["", "", ""], ["a", "more tokens than frames", "b"]],
    ids=["uneven", "empty", "crowded"],
)
def test_the_log_probability_and_its_gradient_are_those_of_transformers(core, encoders, texts, monkeypatch):
    monkeypatch.setitem(transducer.NODES_AT_ONCE, "cpu", 50)
    decoder, model = core.decoder, ParakeetForTDT.from_pretrained(encoders["tdt"])
    with torch.no_grad():
        encoded = core.encoder.encode([sound(1.3), sound(0.4, 1), sound(0.7, 2)])
    hidden = encoded.hidden.requires_grad_()
    ours = decoder.score(encoded, texts, [None] * 3)

    rows = [torch.tensor([decoder.blank, *decoder.tokenize(text)]) for text in texts]
    tokens = pad_sequence(rows, batch_first=True)
    logits = model.joint(
        encoder_hidden_states=model.encoder_projector(hidden)[:, :, None],
        decoder_hidden_states=model.decoder(tokens)[:, None],
    )
    lengths = torch.tensor(encoded.frames), torch.tensor([len(row) - 1 for row in rows])
    parts = logits.split([model.config.vocab_size, len(decoder.durations)], -1)
    theirs = -tdt_loss(*parts, tokens[:, 1:], *lengths, decoder.blank, decoder.durations, reduction="none")

    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    gradients = (torch.autograd.grad(side @ torch.tensor([1.0, 2, 3]), hidden)[0] for side in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_greedy_search_is_that_of_transformers(core, encoders):
    model, blank = ParakeetForTDT.from_pretrained(encoders["tdt"]), core.decoder.blank
    extractor = AutoFeatureExtractor.from_pretrained(encoders["tdt"])
    durations = list(range(blank + 1, blank + 1 + len(core.decoder.durations)))
    steps = []
    for seed in range(4):
        clip = sound(2, seed)
        inputs = extractor(clip, sampling_rate=16000, return_tensors="pt")
        theirs = model.generate(**inputs, decoder_start_token_id=blank, suppress_tokens=durations, max_new_tokens=200)
        steps += (tokens := theirs.sequences[0, 1:].tolist())
        encoded = core.encoder.encode_stock([clip])
        ((ours,),) = TransducerSearch(core.decoder.model, 1)(
            model.encoder_projector(encoded.hidden), encoded.frames, torch.zeros(1, blank + 1, dtype=bool), [UNBIASED]
        )
        assert list(ours.tokens) == [token for token in tokens if token != blank]
    assert blank in steps and len(set(steps)) > 3


def test_a_search_that_would_stay_at_one_frame_moves_on(encoders):
    core = build(encoders["tdt"], None)
    model, encoded = core.decoder.model, core.encoder.encode([sound(0.3)])
    model.joint.head.bias[[*core.decoder.tokenize("a")[-1:], model.config.vocab_size]] = 99
    ((found,),) = core.decoder.search(encoded, ["en"], 1)
    assert found.text == "a" * model.config.max_symbols_per_step * encoded.frames[0]


def test_its_vocabulary_tells_its_languages(core):
    assert len(core.decoder.languages) == 25 and {"en", "uk"} <= set(core.decoder.languages)


def test_a_letter_that_the_vocabulary_lacks_is_spelt_by_the_language_and_a_sign_is_left_out(core):
    tokens = core.decoder.tokenize("«viața»")
    assert [core.decoder.spell(tokens, language) for language in ("ro", "en")] == ["viața", "viaa"]


def test_a_turn_is_written_in_the_script_of_its_language(core):
    core.decoder.model.joint.head.bias.data[core.decoder.tokenize("я")[-1]] += 50
    found = core.decoder.search(core.encoder.encode_stock([sound(1)] * 3), ["ru", None, "nl"], 2)
    assert [any("я" in hypothesis.text for hypothesis in own) for own in found] == [True, True, False]


def test_a_letter_that_the_vocabulary_lacks_comes_back_in_its_language(core):
    tokens = core.decoder.tokenize("aț “b”")
    assert [core.decoder.spell(tokens, language) for language in ("ro", None)] == ["aț b", "a b"]


def test_words_that_are_each_likely_beat_silence_although_their_product_is_less():
    def path(tokens, logprob):
        return Path(tokens, logprob, UNBIASED, None, None)

    words = path((1, 2, 3, 4), -6.0)
    assert _ranked([path((), -4.0), words])[0] is words and _ranked([path((), -0.5), words])[1] is words
