import numpy as np
import pytest

from steermoe import Model


def test_without_audio_it_counts_parameters(core):
    found = Model(core).inspect()
    assert found.parameters == {"vectors": 256, "scales": 2, "router": 272, "projection": 544}
    assert "1,074" in found.summary()


def test_even_gates_have_the_most_entropy(core, manifest, tmp_path):
    for parameter in core.aligner.steering.router.parameters():
        parameter.data.zero_()
    found = Model(core).inspect(tmp_path / "0.wav")
    assert found.timeline.shape == (2, 15, 8)
    np.testing.assert_allclose(found.entropy["all"], [3, 3], rtol=1e-5)


@pytest.mark.parametrize(("source", "groups"), [(None, []), ("0.wav", ["all"]), ("train.jsonl", ["de", "en", "all"])])
def test_pictures(core, manifest, tmp_path, source, groups):
    found = Model(core).inspect(source and tmp_path / source)
    found.draw(tmp_path / "experts.png")
    assert list(found.shares) == groups
    assert (tmp_path / "experts.png").read_bytes().startswith(b"\x89PNG")
