"""FireRedASR's encoder, against what the `fireredasr` package gave for the same weights: see firered/make.py."""

import os
import shutil
import struct
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tiny import CPU, build, sound

import steermoe
from steermoe import SteerMoEError
from steermoe.models.config import Base
from steermoe.models.encoders.firered import FireRed
from steermoe.models.encoders.firered_layers import Network, Sizes
from steermoe.models.encoders.kaldi import read_cmvn
from steermoe.models.hub import pinned
from steermoe.runtime.placement import Placement

STORED = Path(__file__).with_name("firered")
REFERENCE = load_file(STORED / "reference.safetensors")
CLIPS = {
    name: REFERENCE[f"samples.{name}"].numpy() / np.float32(2**15) for name in ("speech", "then silence", "offset hiss")
}
SIZES = {"idim": 80, "n_layers_enc": 2, "n_head": 2, "d_model": 16, "kernel_size": 33}
SUMS = np.frombuffer((STORED / "cmvn.ark").read_bytes(), "<f8", offset=15).reshape(2, 81)
NORM = "encoder.layer_stack.1.layer_norm.bias"


def save(folder, tensors=None, sizes=None, zipped=True, **more):
    """In the published layout. A tensor that is given as None is left out."""
    unused = {
        "encoder.positional_encoding.pe": torch.zeros(1, 9, 16),
        "decoder.tgt_word_emb.weight": torch.zeros(8, 16),
    }
    own = {name: tensor.float() for name, tensor in REFERENCE.items() if name.startswith("encoder.")}
    state = {name: tensor for name, tensor in (own | unused | (tensors or {})).items() if tensor is not None}
    content = {"args": Namespace(**SIZES | (sizes or {}), sos="<sos>"), "model_state_dict": state} | more
    torch.save(content, folder / "model.pth.tar", _use_new_zipfile_serialization=zipped)
    shutil.copy(STORED / "cmvn.ark", folder)
    return folder


@pytest.fixture
def firered(tmp_path_factory):
    return save(tmp_path_factory.mktemp("firered"))


@pytest.fixture
def small(firered, llm):
    return [f"model.encoder={firered}", f"model.llm={llm}", "run.workers=0", "data.holdout=0"]


def encode(folder, clips, placement=CPU):
    encoder = FireRed(Base(id=str(folder)), placement)
    return [clip.hidden[0] for clip in encoder.run(encoder.embed(clips, 0), range(2), None).split()]


@pytest.mark.parametrize("name", CLIPS)
def test_its_features_are_the_packages(firered, name):
    features = FireRed(Base(id=str(firered)), CPU).filterbank(torch.from_numpy(CLIPS[name])[None])
    torch.testing.assert_close(features[0], REFERENCE[f"features.{name}"], atol=1e-3, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.15)])
@pytest.mark.parametrize("zipped", [True, False])
def test_its_frames_in_a_batch_are_the_packages_for_each_clip_alone(tmp_path, zipped, dtype, tolerance):
    batch = encode(save(tmp_path, zipped=zipped), [*CLIPS.values()], Placement(CPU.device, dtype))
    for name, frames in zip(CLIPS, batch, strict=True):
        assert frames.dtype == dtype
        torch.testing.assert_close(frames.float(), REFERENCE[f"frames.{name}"], atol=tolerance, rtol=0)


def test_a_steered_batch_encodes_as_its_clips_do_alone(firered):
    encoder = build(str(firered), None).encoder
    clips = [sound(samples / 16000, samples) for samples in (1, 1679, 1680, 1840, 2000, 2160, 2320, 40_000)]
    for clip, together in zip(clips, encoder.encode(clips).split(), strict=True):
        torch.testing.assert_close(together.hidden, encoder.encode([clip]).hidden, atol=1e-4, rtol=0)
        assert not torch.allclose(together.hidden, encoder.encode_stock([clip]).hidden, atol=1e-2)
    assert encoder.encode([sound(2)]).frames == [2 * encoder.frame_rate]


def test_the_large_one_has_the_published_size():
    with torch.device("meta"):
        network = Network(Sizes(**SIZES | {"n_layers_enc": 16, "n_head": 20, "d_model": 1280}))
    assert sum(parameter.numel() for parameter in network.parameters()) == 710_543_968


@pytest.mark.parametrize(("name", "dtype", "tokens"), [("c3b", "float32", 40), ("c7b-aishell2", "bfloat16", 10)])
def test_the_papers_recipes_train_on_it_and_their_dry_run_counts_it(name, dtype, tokens, small, manifest, tmp_path):
    manifest.write_text(manifest.read_text().replace('"question"', '"text": "", "question"'))
    overrides = [*small, "stages.align.steps=1", "model.lora=2"]
    folder = steermoe.train(name, manifest, output=tmp_path / "model", overrides=overrides, dtype=dtype).folder
    core = steermoe.load(folder, dtype=dtype).core
    assert [len(clip) for clip in core.projector(core.encoder.encode([sound(1.6)]))] == [tokens]
    assert steermoe.dry_run(name, manifest, overrides=overrides).trainable == core.aligner.size


def test_checkpointing_gives_steering_and_lora_the_same_gradients(firered):
    def gradients(recompute):
        core = build(str(firered), None, lora=2)
        if recompute:
            core.recompute_activations(llm=False)
        encoded = core.encoder.encode([*CLIPS.values()])
        encoded.hidden[encoded.mask].square().sum().backward()
        return {name: parameter.grad for name, parameter in core.aligner.named_parameters()}

    plain = gradients(False)
    assert all(gradient.any() for name, gradient in plain.items() if "lora_A" not in name)  # B starts at zero
    torch.testing.assert_close(gradients(True), plain)


@pytest.mark.parametrize(
    "change", [lambda folder: save(folder, {NORM: torch.ones(16)}), lambda f: write_text(f, SUMS * 2)]
)
def test_a_model_refuses_other_weights_or_statistics_than_it_was_trained_for(firered, change):
    base = pinned(Base(id=str(firered)))
    FireRed(base, CPU)
    change(firered)
    with pytest.raises(SteerMoEError, match="holds other weights"):
        FireRed(base, CPU)


def test_alone_it_cannot_transcribe(firered):
    with pytest.raises(SteerMoEError, match="has no decoder"):
        steermoe.load(firered).transcribe(sound(1), rate=16000)


class Calls:
    """Unpickling it calls the function."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("function", [os.mkdir, os.makedirs, Path.mkdir])
def test_a_checkpoint_that_would_call_something_is_refused_and_nothing_runs(tmp_path, monkeypatch, function, zipped):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    mark = tmp_path / "mark"
    save(tmp_path, sizes={"note": Calls(function, mark if function is Path.mkdir else str(mark))}, zipped=zipped)
    with pytest.raises(SteerMoEError, match=r"^\S+model\.pth\.tar: refused, as loading it would run [\w.]+; [^\n]+$"):
        steermoe.load(tmp_path)
    assert not mark.exists()
    torch.load(tmp_path / "model.pth.tar", weights_only=False)
    assert mark.exists()


@pytest.mark.parametrize("allowed", [[], [Namespace]])
def test_loading_leaves_torchs_allow_list_as_it_was(firered, allowed):
    with torch.serialization.safe_globals(allowed):
        before = set(torch.serialization.get_safe_globals())
        FireRed(Base(id=str(firered)), CPU)
        assert set(torch.serialization.get_safe_globals()) == before


def write_text(folder, sums):
    rows = "\n  ".join(" ".join(map(str, row)) for row in sums)
    (folder / "cmvn.ark").write_text(f" [\n  {rows} ]\n")


def write_floats(folder, sums):
    (folder / "cmvn.ark").write_bytes(b"\0BFM " + struct.pack("<bibi", 4, 2, 4, 81) + sums.astype("<f4").tobytes())


@pytest.mark.parametrize("write", [write_text, write_floats])
def test_statistics_read_the_same_in_kaldis_other_forms(tmp_path, write):
    write(tmp_path, SUMS)
    np.testing.assert_allclose(read_cmvn(tmp_path / "cmvn.ark", 80), read_cmvn(STORED / "cmvn.ark", 80), rtol=1e-4)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.pth.tar").unlink(), "tar: No such file"),
        (lambda folder: cut(folder / "model.pth.tar", 0), "tar: damaged"),
        (lambda folder: cut(folder / "model.pth.tar", 50_000), "tar: damaged"),
        (lambda folder: (folder / "model.pth.tar").write_text("version of a Git LFS pointer"), "tar: damaged"),
        (lambda folder: torch.save([1], folder / "model.pth.tar"), "not a checkpoint of FireRedASR-AED"),
        (lambda folder: save(folder, args=Namespace(use_lora=1)), "not a checkpoint of FireRedASR-AED"),
        (lambda folder: save(folder, sizes={"n_head": 3}), "n_head must divide d_model"),
        (lambda folder: save(folder, sizes={"d_model": "wide"}), "d_model: Input should be"),
        (lambda folder: save(folder, sizes={"n_layers_enc": 1}), r"call for none as encoder\.layer_stack\.1"),
        (lambda folder: save(folder, {NORM: None}), r"call for \(16,\) as \S+bias, but it has none"),
        (lambda folder: save(folder, {NORM: torch.zeros(3)}), r"but it has \(3,\)"),
        (lambda folder: save(folder, {NORM: torch.full([16], torch.nan)}), "bias holds NaN"),
        (lambda folder: (folder / "cmvn.ark").unlink(), "ark: No such file"),
        (lambda folder: cut(folder / "cmvn.ark", 0), "ark: damaged"),
        (lambda folder: cut(folder / "cmvn.ark", 700), "ark: damaged"),
        (lambda folder: write_text(folder, SUMS[:, 40:]), "CMVN statistics of 80 mel bins"),
        (lambda folder: write_text(folder, SUMS * 0), "CMVN statistics of 80 mel bins"),
    ],
)
def test_a_damaged_folder_is_refused_by_name(firered, damage, message):
    damage(firered)
    with pytest.raises(SteerMoEError, match=message):
        steermoe.load(firered)
