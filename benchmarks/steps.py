"""A training step and `--decode llm`, beside a baseline on the same clips. The aligners are untrained.

    python benchmarks/steps.py librispeech/train.jsonl published
    python benchmarks/steps.py librispeech/train.jsonl competent --device cuda --batch 8 --decode 1 64 \\
        --encoder openai/whisper-large-v3 --llm Qwen/Qwen2.5-7B-Instruct --random

Every answer is forced to the same length. `--random` fetches no weights, and uses random ones of the same shapes.
On a GPU it also prints the peak memory of steermoe alone, which `--accumulate` and `--checkpointing` lower.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
from baselines import Baseline
from transformers import AutoConfig, GenerationConfig, PreTrainedModel

from steermoe.manifest import read_manifest
from steermoe.models.config import Architecture, ModelConfig
from steermoe.models.llm.context import Context, transcription_prompt
from steermoe.models.model import SteerMoE
from steermoe.runtime.placement import choose_placement
from steermoe.store import load_model
from steermoe.training.examples import Example
from steermoe.training.recipe import Losses, Run, Stage
from steermoe.training.updates import Updater

TOKENS = 40


def timed(work: Callable[[], object], repeats: int) -> float:
    """The quickest of `repeats` runs."""
    times = []
    for _ in range(repeats):
        began = time.monotonic()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.monotonic() - began)
    return min(times)


def use_random_weights(device: str) -> None:
    def build(cls: type[PreTrainedModel], name: str, dtype: torch.dtype, **_: object) -> PreTrainedModel:
        with torch.device(device):
            model = cls._from_config(AutoConfig.from_pretrained(name), dtype=dtype)
        model.generation_config = GenerationConfig.from_pretrained(name)
        return model

    PreTrainedModel.from_pretrained = classmethod(build)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("baseline", choices=["published", "competent"])
    parser.add_argument("--encoder", default="openai/whisper-base")
    parser.add_argument("--llm", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--decode", type=int, nargs="*", default=[], help="batch sizes")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--random", action="store_true")
    parser.add_argument("--accumulate", type=int, default=1)
    parser.add_argument("--checkpointing", action="store_true")
    given = parser.parse_args()
    if given.random:
        use_random_weights(given.device)
    rows = read_manifest(given.manifest)[: max([given.batch, *given.decode])]
    clips, texts = [row.read(30) for row in rows], [(row.text or "").lower() for row in rows]
    placement = choose_placement(given.device, given.dtype, training=True)
    ours = SteerMoE(
        ModelConfig(architecture=Architecture(encoder=given.encoder, llm=given.llm, instruction="Transcribe.")),
        placement,
        load_model,
    )
    ours.llm.stops = set()
    if given.checkpointing:
        ours.recompute_activations(llm=True)

    @torch.inference_mode()
    def write(count: int) -> None:
        tokens, shape = ours.projector(ours.encoder.encode(clips[:count])), ours.config.architecture
        prompts = [transcription_prompt(ours.llm, shape, audio, Context(), None) for audio in tokens]
        ours.llm.write(prompts, [TOKENS] * count, stop_loops=False)

    batch = [Example(clip, text, "en", None, None) for clip, text in zip(clips, texts, strict=True)][: given.batch]
    updater = Updater(ours, Stage(losses=Losses(llm=1)), None, Run(accumulate=given.accumulate))
    updater.step(batch, 1)
    if placement.device.type == "cuda":
        print(f"a step's peak memory: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")
    theirs = Baseline(given.encoder, given.llm, given.device, placement.dtype, given.baseline == "published")
    works = {
        f"a step on {given.batch} clips": (
            partial(updater.step, batch, 1),
            partial(theirs.step, clips[: given.batch], texts[: given.batch]),
        )
    }
    works |= {f"decoding {n}": (partial(write, n), partial(theirs.write, clips[:n], TOKENS)) for n in given.decode}
    for name, pair in works.items():
        mine, other = (timed(work, given.repeats) for work in pair)
        print(f"{name}, {placement.dtype}: {mine:.2f} s against {other:.2f} s, {other / mine:.1f}x", flush=True)
