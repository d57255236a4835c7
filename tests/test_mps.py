"""Apple's MPS has neither float64 nor a CTC loss. A tensor class stands in for it, so that any machine can check."""

import pytest
import torch
from tiny import Killed, build, kill_at, sound

from steermoe import Model
from steermoe.training import updates


class OnMPS(torch.Tensor):
    """Whatever is computed from one is one too, until it is moved to the CPU."""

    is_mps = True

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        name = getattr(function, "__name__", "")
        assert name != "ctc_loss", "MPS has no CTC loss"
        result = super().__torch_function__(function, types, arguments, options)
        if isinstance(result, cls):
            with torch._C.DisableTorchFunctionSubclass():
                assert result.dtype != torch.float64, f"MPS has no float64, which {name} asks for"
                return result.as_subclass(torch.Tensor) if name == "cpu" else result
        return result


@pytest.fixture
def moved():
    """Every encoder begins with convolutions, whose outputs are put on the stand-in. Lists them."""
    outputs = []

    def move(module, _, output):
        if isinstance(module, torch.nn.Conv1d | torch.nn.Conv2d):
            outputs.append(output.shape)
            return output.as_subclass(OnMPS)
        return None

    with torch.nn.modules.module.register_module_forward_hook(move):
        yield outputs


@pytest.mark.parametrize("encoder", ["whisper", "parakeet", "tdt"])
def test_words_are_timed(encoders, llm, moved, encoder):
    model = Model(build(encoders[encoder], llm))
    (segment,) = model.transcribe(sound(1), rate=16000, language="en", decode="draft", words=True).segments
    assert moved and segment.words


@pytest.mark.parametrize(("encoder", "loss"), [("whisper", "ctc"), ("parakeet", "head"), ("tdt", "head")])
def test_a_step_is_trained(train, encoders, manifest, monkeypatch, moved, encoder, loss):
    manifest.write_text(manifest.read_text().replace('"de"', '"en"'))
    stages = f"stages={{only: {{losses: {{{loss}: 1}}, steps: 2}}}}"
    kill_at(monkeypatch, updates.Updater, "step", 2)
    with pytest.raises(Killed):
        train("run", stages, f"model.encoder={encoders[encoder]}", "model.pool=1", "augment={}")
    assert moved
