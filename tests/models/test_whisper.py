import pytest
import torch
from tiny import build, save_whisper, sound
from transformers import WhisperFeatureExtractor


@pytest.mark.parametrize("mel_bins", [80, 128])
@pytest.mark.parametrize("seconds", [2.3, 30])
def test_steering_at_scale_zero_is_the_stock_encoder(tmp_path, mel_bins, seconds):
    network, clip = build(save_whisper(tmp_path, mel_bins), None, window=True), sound(seconds)
    mel = WhisperFeatureExtractor(feature_size=mel_bins)(clip, sampling_rate=16000, return_tensors="pt")
    stock = network.encoder.base.model.model.encoder(mel.input_features).last_hidden_state
    assert not torch.allclose(network.encoder.base.norm(network.encoder.encode([clip]).hidden), stock, atol=1e-2)
    network.aligner.steering.scales.data.zero_()
    torch.testing.assert_close(network.encoder.base.norm(network.encoder.encode([clip]).hidden), stock, atol=1e-4, rtol=0)


@pytest.mark.parametrize("tail", [0, 0.5])
def test_a_batch_encodes_as_its_clips_do_alone(whisper, llm, tail):
    network = build(whisper, llm, tail=tail)
    clips = [sound(samples / 16000, samples) for samples in (1, 319, 320, 321, 15_999, 16_000, 479_700, 480_000)]
    together = network.encoder.encode(clips)
    for clip, tokens in zip(clips, network.projector(together), strict=True):
        torch.testing.assert_close(tokens, network.projector(network.encoder.encode([clip]))[0], atol=1e-4, rtol=0)


def test_true_length_is_fifty_frames_a_second(network):
    encoded = network.encoder.encode([sound(2.0), sound(0.5)])
    assert encoded.frames == [100, 25]
    assert [len(tokens) for tokens in network.projector(encoded)] == [25, 7]


def test_the_head_is_transformers_decoder(network):
    head, encoded = network.decoder, network.encoder.encode([sound(1.0), sound(0.4)])
    forced = head.force(encoded, ["a long one", "hi"], ["en", "de"])
    words = head.tokenizer.encode(" hi", add_special_tokens=False)
    tokens = torch.tensor([[head.start, head.languages["de"], *head.task, *words]])
    features = network.encoder.base.norm(encoded.hidden[1:, : encoded.frames[1]])
    stock = head.model(encoder_outputs=(features,), decoder_input_ids=tokens).logits[0, [0, 3, 4, 5, 6]]
    torch.testing.assert_close(forced.logits[forced.rows == 1], stock, atol=1e-4, rtol=0)
    assert forced.targets[forced.rows == 1].tolist() == [head.languages["de"], *words, head.end]


def test_control_tokens_in_a_label_stay_text(network):
    head = network.decoder
    forced = head.force(network.encoder.encode([sound(0.5)]), ["<|endoftext|> <|zh|> {x}"], ["en"])
    assert all(token < head.end for token in forced.targets[1:-1])


def test_a_clip_without_speech_is_taught_as_such(network):
    head = network.decoder
    assert head.force(network.encoder.encode([sound(0.5)]), [""], [None]).targets.tolist() == [head.no_speech, head.end]


def test_only_a_clip_shorter_than_half_a_second_gets_the_lead(whisper, llm):
    assert build(whisper, llm, lead=0.2).encode([sound(0.4), sound(0.5)]).frames == [30, 25]
