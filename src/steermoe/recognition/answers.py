"""Answering questions, about a clip or about nothing but their own text."""

from collections.abc import Sequence

import torch

from steermoe.errors import SteerMoEError
from steermoe.model.network import Network
from steermoe.model.prompts import Prompt, about
from steermoe.model.search import Hypothesis
from steermoe.options import DecodeOptions
from steermoe.recognition.pipeline import Turn, decode, decode_mode

MAX_PROMPT_TOKENS = 8192


def check_question(question: str) -> None:
    if not question.strip():
        raise SteerMoEError("the question is empty")
    if question.encode(errors="ignore").decode() != question:
        raise SteerMoEError("the question is not valid text; check the terminal's encoding")


@torch.inference_mode()
def answer(network: Network, prompts: Sequence[Prompt], max_tokens: int) -> list[Hypothesis]:
    """The LLM's greedy answers. Repeating oneself may be what was asked, so only `max_tokens` stops them."""
    if max_tokens < 1:
        raise SteerMoEError(f"max tokens {max_tokens}: an answer needs at least 1")
    longest, limit = max(map(len, prompts)), min(MAX_PROMPT_TOKENS, network.llm.max_tokens - 1)
    if longest > limit:
        raise SteerMoEError(f"the question makes a prompt of {longest} tokens; shorten it to {limit}")
    budgets = [min(max_tokens, network.llm.max_tokens - len(prompt)) for prompt in prompts]
    return network.llm.write(prompts, budgets, stop_loops=False)


@torch.inference_mode()
def prompts_about(
    network: Network, turns: Sequence[Turn], questions: Sequence[str], options: DecodeOptions
) -> list[Prompt]:
    """For each turn: its audio tokens, its words where it has speech, and the question."""
    chat, clips = network.llm.chat, [turn.samples for turn in turns]
    encoded = network.encode(clips)
    words = [""] * len(turns)
    if network.config.modes:
        found = decode(network, turns, encoded, decode_mode(network, options), options.beam)
        words = [best.text for best, _ in found]
    if network.aligner.kept is not None:
        encoded = network.encode_kept(clips)
    audio = network.audio_tokens(encoded) if network.config.llm_hears else [None] * len(turns)
    return [
        chat.prompt(about(text, question), tokens)
        for text, question, tokens in zip(words, questions, audio, strict=True)
    ]
