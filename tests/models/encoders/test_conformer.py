import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from tiny import build, sound

import steermoe

KINDS = ["parakeet", "tdt", "w2v-bert"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_encodes_as_its_clips_do_alone(encoders, llm, kind):
    core = build(encoders[kind], llm)
    clips = [sound(samples / 16000, samples) for samples in (1, 1279, 2561, 16_000, 16_161, 40_000)]
    for clip, tokens in zip(clips, core.projector(core.encoder.encode(clips)), strict=True):
        torch.testing.assert_close(tokens, core.projector(core.encoder.encode([clip]))[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_steering_acts_and_leaves_nothing_behind(encoders, kind):
    core, clips = build(encoders[kind], None), [sound(1)]
    stock = core.encoder.encode_stock(clips)
    assert stock.frames[0] == pytest.approx(core.encoder.frame_rate, abs=1)
    assert not torch.allclose(core.encoder.encode(clips).hidden, stock.hidden, atol=1e-2)
    assert torch.equal(core.encoder.encode_stock(clips).hidden, stock.hidden)


def test_the_stock_encoder_has_no_lora(whisper):
    core, clips = build(whisper, None, experts=0, lora=2, window=True), [sound(1)]
    stock = core.encoder.encode_stock(clips).hidden
    for weight in core.aligner.lora.parameters():
        weight.data += 0.1
    assert torch.equal(core.encoder.encode_stock(clips).hidden, stock)
    assert not torch.allclose(core.encoder.encode(clips).hidden, stock, atol=1e-2)


def test_a_plain_parakeet_transcribes_and_a_plain_w2v_bert_cannot(encoders):
    assert steermoe.load(encoders["parakeet"]).transcribe(sound(1), rate=16000).language == "en"
    with pytest.raises(steermoe.SteerMoEError, match="has no decoder"):
        steermoe.load(encoders["w2v-bert"]).transcribe(sound(1), rate=16000)


def test_parakeets_packed_layers_give_what_transformers_own_do(encoders):
    ours = build(encoders["tdt"], None).encoder
    theirs = transformers.ParakeetForTDT.from_pretrained(encoders["tdt"]).encoder
    extractor = transformers.AutoFeatureExtractor.from_pretrained(encoders["tdt"])
    clips = [sound(0.1), sound(2.3, 1), sound(1, 2), sound(5.13, 3), sound(7, 4)]
    for clip, found in zip(clips, ours.encode_stock(clips).split(), strict=True):
        features = extractor(clip, sampling_rate=16000, return_tensors="pt").input_features[:, : len(clip) // 160]
        torch.testing.assert_close(ours.base.log_mel([clip])[0], features, atol=2e-3, rtol=0)
        wanted = theirs(ours.base.log_mel([clip])[0]).last_hidden_state
        torch.testing.assert_close(found.hidden, wanted, atol=1e-3, rtol=0)


def test_a_batch_is_subsampled_as_its_clips_are_alone(encoders):
    """As on a GPU."""
    base = build(encoders["tdt"], None).encoder.base
    features, lengths = base.log_mel([sound(0.13), sound(2.3, 1), sound(1, 2)])
    reduce = base.model.encoder.subsampling._reduce
    for clip, length, together in zip(features, lengths, reduce(features, lengths), strict=True):
        torch.testing.assert_close(together, *reduce(clip[None, :length], [length]), atol=1e-4, rtol=0)


def test_a_draft_by_parakeet_does_not_import_transformers(encoders):
    script = "import sys, steermoe; steermoe.load(sys.argv[1]).transcribe(sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", script, encoders["tdt"], Path(__file__).parents[3] / "samples/meeting.opus"]
    imported = subprocess.check_output(command, text=True).split()
    assert "torch" in imported and "transformers" not in imported
