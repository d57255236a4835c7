import pytest
import torch
from tiny import build, save_whisper, sound
from transformers import WhisperFeatureExtractor


@pytest.mark.parametrize("mel_bins", [80, 128])
@pytest.mark.parametrize("seconds", [2.3, 30])
def test_steering_at_scale_zero_is_the_stock_encoder(tmp_path, mel_bins, seconds):
    core, clip = build(save_whisper(tmp_path, mel_bins), None, window=True), sound(seconds)
    mel = WhisperFeatureExtractor(feature_size=mel_bins)(clip, sampling_rate=16000, return_tensors="pt")
    stock = core.encoder.base.model.model.encoder(mel.input_features).last_hidden_state
    assert not torch.allclose(core.encoder.base.norm(core.encoder.encode([clip]).hidden), stock, atol=1e-2)
    core.aligner.steering.scales.data.zero_()
    torch.testing.assert_close(core.encoder.base.norm(core.encoder.encode([clip]).hidden), stock, atol=1e-4, rtol=0)


@pytest.mark.parametrize("tail", [0, 0.5])
def test_a_batch_encodes_as_its_clips_do_alone(whisper, llm, tail):
    core = build(whisper, llm, tail=tail)
    clips = [sound(samples / 16000, samples) for samples in (1, 319, 320, 321, 15_999, 16_000, 479_700, 480_000)]
    together = core.encoder.encode(clips)
    for clip, tokens in zip(clips, core.projector(together), strict=True):
        torch.testing.assert_close(tokens, core.projector(core.encoder.encode([clip]))[0], atol=1e-4, rtol=0)


def test_true_length_is_fifty_frames_a_second(core):
    encoded = core.encoder.encode([sound(2.0), sound(0.5)])
    assert encoded.frames == [100, 25]
    assert [len(tokens) for tokens in core.projector(encoded)] == [25, 7]


def test_only_a_clip_shorter_than_half_a_second_gets_the_lead(whisper, llm):
    assert build(whisper, llm, lead=0.2).encoder.encode([sound(0.4), sound(0.5)]).frames == [30, 25]
