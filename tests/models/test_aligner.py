import pytest
import torch

from steermoe.models.aligner import Aligner, Steering, pool, projection


def count(llm_width, rank=None):
    with torch.device("meta"):  # Whisper-large-v3's depth and width
        aligner = Aligner()
        aligner.steering, aligner.projection = Steering(32, 8, 1280), projection(1280, llm_width, rank)
    return aligner.size


def test_the_published_parameter_counts():
    assert count(896) == 1_803_424
    assert count(3584) == 5_246_752
    assert count(3584, rank=232) < 1_800_000


def test_steering_is_the_published_formula():
    torch.manual_seed(0)
    steering, hidden = Steering(3, 4, 64), torch.randn(2, 5, 64)
    assert steering.scales.tolist() == pytest.approx([0.1] * 3)
    assert steering.vectors.std().item() == pytest.approx(0.01, rel=0.1)
    gates = steering.router(hidden)[..., 8:12].softmax(-1)
    shift = steering.scales[2] * gates @ steering.vectors[2]
    torch.testing.assert_close(steering(2, hidden) - hidden, shift, atol=1e-6, rtol=0)


@pytest.mark.parametrize(("how", "expected"), [("average", [-2.5, -5.5, 0]), ("max", [-1, -5, 0])])
def test_pooling_ignores_padding(how, expected):
    hidden = torch.tensor([-1.0, -2, -3, -4, -5, -6, 99, 99, 99]).view(1, -1, 1)
    assert pool(hidden, hidden[..., 0] < 0, 4, how).flatten().tolist() == expected
