import torch
from tiny import build, with_context

from steermoe.evaluation.masks import masks_in_use
from steermoe.models.llm import causal


def test_the_turns_that_each_side_reads(whisper):
    past, both = masks_in_use(build(whisper, None))
    assert past.mask.tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0]]
    assert both.mask.tolist() == [[0, 1, 1], [1, 0, 1], [1, 1, 0]]


def test_a_hypothesis_sees_the_prompt_and_itself_but_not_the_other(core):
    _, mask, labels = masks_in_use(core)[2]
    text = "".join(label if len(label) == 1 else "?" for label in labels)
    assert text.endswith("Meet CatherineKathryn")
    first, second = text.rindex("Catherine"), text.rindex("Kathryn")
    expected = torch.ones(len(labels), len(labels), dtype=torch.bool).tril()
    expected[second:, first:second] = False
    assert torch.equal(mask, expected)


def test_the_picture_follows_the_mask_that_the_llm_is_given(core, monkeypatch):
    original = causal.tree_mask

    def unmasked(*given):
        return (found := original(*given)) | {"attention_mask": torch.zeros_like(found["attention_mask"])}

    monkeypatch.setattr(causal, "tree_mask", unmasked)
    assert masks_in_use(core)[2].mask.all()


def test_only_a_model_with_a_context_encoder_has_its_panel(core, whisper, llm):
    def panels(model):
        return [panel.mask for panel in masks_in_use(model) if "context encoder" in panel.title]

    (weights,) = panels(with_context(whisper, llm))
    assert panels(core) == []
    assert (weights.diagonal() == 1).all() and weights[0, 1] > weights[0, 5] > 0
