import pytest
import torch
import torch.nn.functional as F

from steermoe.models.encoders.pruning import without_dead_neurons

MODULE, NORM = "encoder.layers.0.feed_forward2", "encoder.layers.0.norm_feed_forward2"


def output(weights, hidden):
    normed = F.layer_norm(hidden, [16], weights[f"{NORM}.weight"], weights[f"{NORM}.bias"])
    inner = F.linear(normed, weights[f"{MODULE}.linear1.weight"], weights.get(f"{MODULE}.linear1.bias"))
    return F.linear(F.silu(inner), weights[f"{MODULE}.linear2.weight"])


@pytest.mark.parametrize(("dead", "kept"), [(0, 128), (31, 128), (70, 64), (128, 32)])
@pytest.mark.parametrize("by_bias", [False, True])
def test_dead_neurons_go_and_the_output_stays(dead, kept, by_bias):
    torch.manual_seed(0)
    weights = {
        f"{NORM}.weight": torch.ones(16).index_fill(0, torch.tensor(0), 0),
        f"{NORM}.bias": torch.eye(16)[0],
        f"{MODULE}.linear1.weight": torch.randn(128, 16) / 4,
        f"{MODULE}.linear2.weight": torch.randn(16, 128),
    }
    offsets = torch.zeros(128).index_fill(0, torch.randperm(128)[:dead], -25)
    if by_bias:
        weights[f"{MODULE}.linear1.bias"] = offsets
    else:
        weights[f"{MODULE}.linear1.weight"][:, 0] = offsets
    pruned, hidden = without_dead_neurons(weights), torch.randn(50, 16)
    assert len(pruned[f"{MODULE}.linear1.weight"]) == kept
    torch.testing.assert_close(output(pruned, hidden), output(weights, hidden), atol=1e-4, rtol=1e-4)
