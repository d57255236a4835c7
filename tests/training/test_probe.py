import numpy as np
import pytest
import torch
from tiny import build, sound

from steermoe.training.corpus import Exchange
from steermoe.training.examples import Example
from steermoe.training.probe import fit_projection


def examples(seeds):
    def heard(answer, samples):
        return Example(samples.astype(np.float32), "", None, Exchange("What?", answer), None)

    tones = [heard("tone", sound(1, seed)) for seed in seeds]
    return tones + [heard("hiss", 0.3 * np.random.default_rng(seed).normal(size=16000)) for seed in seeds]


@torch.no_grad()
def test_new_clips_tokens_lie_nearest_to_their_answers_at_the_size_asked_for(whisper, llm):
    core = build(whisper, llm, rank=2, pool=25)
    fit_projection(core, [examples(range(12))], token_scale=10)
    embeddings = core.llm.model.get_input_embeddings().weight
    answers = torch.stack([embeddings[core.llm.chat.target(word)[:-1]].mean(0) for word in (" tone", " hiss")])
    audio = core.projector(core.encoder.encode([example.samples for example in examples(range(20, 23))]))
    tokens = torch.stack([clip.mean(0) for clip in audio])
    assert torch.cosine_similarity(tokens[:, None], answers, -1).argmax(1).tolist() == [0, 0, 0, 1, 1, 1]
    assert tokens.norm(dim=1).mean().item() == pytest.approx(10 * embeddings.norm(dim=1).mean().item(), rel=0.3)


def test_a_stage_can_begin_with_it(train, monkeypatch):
    calls = []
    monkeypatch.setattr("steermoe.training.loop.fit_projection", lambda _, batches, scale: calls.extend(batches))
    train("model", "model.rank=2", "stages.steer.steps=0", "stages.read.probe=9")
    assert len(calls) == 9
