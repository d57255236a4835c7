"""What a run would take, found without loading any weights."""

from dataclasses import dataclass
from typing import Any

from steermoe.models.model import SteerMoE
from steermoe.training.recipe import Recipe

TEXT_TOKENS_PER_SECOND = 4
# Values kept for the backward pass, for each position and layer, in multiples of the model's width.
ENCODER_ACTIVATIONS = 14
LLM_ACTIVATIONS = 24


@dataclass(frozen=True)
class Estimate:
    clips: int
    held_out: int
    trainable: int
    frozen: int
    weight_bytes: int  # the frozen weights, the aligner, its gradients and AdamW's state
    activation_bytes: int  # for the largest stage's batch; a rough figure

    def summary(self) -> str:
        return (
            f"{self.clips} clips to train on, {self.held_out} held out\n"
            f"{self.trainable:,} trainable parameters, {self.frozen:,} frozen\n"
            f"expected memory: {self.weight_bytes / 1e9:.1f} GB of weights "
            f"and roughly {self.activation_bytes / 1e9:.1f} GB of activations"
        )


def _size(model: Any) -> int:
    return sum(parameter.numel() for parameter in model.parameters() if not parameter.requires_grad)


def estimate(model: SteerMoE, recipe: Recipe, clips: int, held_out: int) -> Estimate:
    """`model` may be on the meta device."""
    encoder, shape, value = model.encoder.base, model.config.architecture, model.placement.dtype.itemsize
    trainable = model.aligner.size
    frozen = _size(encoder.model) + (_size(model.llm.model) if shape.llm else 0)

    def kept(layers: int, each: int) -> int:
        """Checkpointing keeps each layer's input, and one layer's activations."""
        return layers + each if recipe.run.checkpointing else layers * each

    peaks = [0.0]
    for stage in recipe.active_stages.values():
        seconds = stage.batch_seconds / recipe.run.accumulate
        frames, words = seconds * encoder.frame_rate, seconds * TEXT_TOKENS_PER_SECOND
        layers = len(model.encoder.steered_layers) if stage.moves_encoder(shape) else 1
        peak = frames * kept(layers, ENCODER_ACTIVATIONS) * encoder.width * value
        if stage.losses.through_llm or stage.losses.text:
            llm = model.llm.model.config.get_text_config()
            positions = frames / shape.pool + 2 * words  # the instruction is about as long as the target
            peak += positions * kept(llm.num_hidden_layers, LLM_ACTIVATIONS) * llm.hidden_size * value
            predictions = words + (frames / shape.pool if stage.losses.ctc else 0)
            peak += predictions * llm.vocab_size * 3 * 4  # float32 logits, their softmax and its gradient
        peaks.append(peak)
    return Estimate(clips, held_out, trainable, frozen, frozen * value + trainable * 4 * 4, int(max(peaks)))
