import pytest
import torch
from tiny import build, sound

from steermoe.training.corpus import Exchange
from steermoe.training.examples import Example
from steermoe.training.recipe import Losses, Run, Stage
from steermoe.training.updates import Updater

STAGE = Stage(losses=dict.fromkeys(Losses.model_fields, 1), clip=1e9, context={})
BATCH = [
    Example(sound(0.9), "A very long transcript. " * 3, "en", None, Exchange("Who?", "Nobody at all.")),
    Example(sound(0.2, 1), "B", "de", None, None),
    Example(sound(0.5, 2), "", None, Exchange("What?", "a tone"), None),
]


def step(core, passes=1):
    losses = Updater(core, STAGE, None, Run(accumulate=passes)).step(BATCH, 1.0)
    return losses, {name: parameter.grad for name, parameter in core.aligner.named_parameters()}


@pytest.mark.parametrize("passes", [2, 7])
def test_accumulated_gradients_are_those_of_one_batch(whisper, llm, passes):
    torch.testing.assert_close(step(build(whisper, llm), passes), step(build(whisper, llm)), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("encoder", ["whisper", "parakeet", "tdt"])
def test_checkpointing_keeps_less_and_changes_no_gradient(encoders, llm, encoder):
    def measured(core):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda kept: sizes.append(kept.numel()) or kept, lambda kept: kept
        ):
            return step(core), sum(sizes)

    plain, frugal = build(encoders[encoder], llm), build(encoders[encoder], llm)
    frugal.recompute_activations(llm=True)
    (expected, more), (found, less) = measured(plain), measured(frugal)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    assert less < 0.8 * more
