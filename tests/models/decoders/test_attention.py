import torch
from tiny import sound

from steermoe.models.decoders.attention import DecoderState


def force(decoder, encoded, texts, languages):
    return decoder.force(DecoderState(decoder.model, encoded), texts, languages)


def test_it_is_transformers_decoder(core):
    decoder, encoded = core.decoder, core.encoder.encode([sound(1.0), sound(0.4)])
    forced = force(decoder, encoded, ["a long one", "hi"], ["en", "de"])
    words = decoder._tokenizer.encode(" hi", add_special_tokens=False)
    tokens = torch.tensor([[decoder.start, decoder.language_tokens["de"], *decoder.task, *words]])
    features = core.encoder.base.norm(encoded.hidden[1:, : encoded.frames[1]])
    stock = decoder.model(encoder_outputs=(features,), decoder_input_ids=tokens).logits[0, [0, 3, 4, 5, 6]]
    torch.testing.assert_close(forced.logits[forced.rows == 1], stock, atol=1e-4, rtol=0)
    assert forced.targets[forced.rows == 1].tolist() == [decoder.language_tokens["de"], *words, decoder.end]


def test_control_tokens_in_a_label_stay_text(core):
    decoder = core.decoder
    forced = force(decoder, core.encoder.encode([sound(0.5)]), ["<|endoftext|> <|zh|> {x}"], ["en"])
    assert all(token < decoder.end for token in forced.targets[1:-1])


def test_a_clip_without_speech_is_taught_as_such(core):
    decoder = core.decoder
    assert force(decoder, core.encoder.encode([sound(0.5)]), [""], [None]).targets.tolist() == [
        decoder.no_speech,
        decoder.end,
    ]
