"""Answering questions, about recordings or about nothing but their own text."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from steermoe.decoding.pipeline import recognize
from steermoe.decoding.turns import Turn, in_batches
from steermoe.errors import SteerMoEError
from steermoe.models.llm.prompts import Prompt, about
from steermoe.models.network import Network
from steermoe.models.search import Hypothesis, Sampling
from steermoe.options import DecodeOptions, check_text
from steermoe.recordings import End, Reader, Recording, gather
from steermoe.text.normalize import tokens
from steermoe.transcripts.results import Segment, join_texts

MAX_PROMPT_TOKENS = 8192
FRAME_TOKENS = 128  # kept free for the chat template and the words around a transcript
GAP = "[...]"


def check_question(question: str) -> None:
    if not question.strip():
        raise SteerMoEError("the question is empty")
    check_text(question, "the question")


def prompt_limit(network: Network) -> int:
    return min(MAX_PROMPT_TOKENS, network.llm.max_tokens - 1)


def _budgets(network: Network, prompts: Sequence[Prompt], max_tokens: int) -> list[int]:
    if max_tokens < 1:
        raise SteerMoEError(f"max tokens {max_tokens}: an answer needs at least 1")
    if (longest := max(map(len, prompts))) > prompt_limit(network):
        raise SteerMoEError(f"the question makes a prompt of {longest} tokens; shorten it to {prompt_limit(network)}")
    return [min(max_tokens, network.llm.max_tokens - len(prompt)) for prompt in prompts]


@torch.inference_mode()
def answer(network: Network, prompts: Sequence[Prompt], max_tokens: int) -> list[Hypothesis]:
    """The LLM's greedy answers. Repeating oneself may be what was asked, so only `max_tokens` stops them."""
    return network.llm.write(prompts, _budgets(network, prompts, max_tokens), stop_loops=False)


@torch.inference_mode()
def answering(
    network: Network, prompt: Prompt, max_tokens: int, sampling: Sampling | None = None
) -> Iterator[tuple[str, Hypothesis | None]]:
    """After each token, the whole characters that it adds to the answer; after the last, the answer too."""
    sent = 0
    for (search,) in network.llm.writing([prompt], _budgets(network, [prompt], max_tokens), 1, False, sampling):
        text = search.text if search.done else search.text.rstrip("\ufffd")
        yield text[sent:], search.finished[0] if search.done else None
        sent = max(sent, len(text))


def passages(network: Network, segments: Sequence[Segment], question: str, room: int) -> str:
    """The transcript if it fits `room` tokens. Else the turns near the question's rarer words, and an even spread."""
    said = [segment for segment in segments if segment.text]
    named = len({segment.speaker for segment in said}) > 1
    lines = [f"\n{segment.speaker or '?'}: {segment.text}" if named else segment.text for segment in said]
    costs = [len(network.llm.chat.tokens(" " + line)) for line in lines]
    kept = set(range(len(said)))
    if sum(costs) > room:
        kept, gap = set(), len(network.llm.chat.tokens(" " + GAP))
        for index in _by_relevance([segment.text for segment in said], question):
            if (room := room - costs[index] - gap) < 0:
                break
            kept.add(index)
        if said and not kept:
            raise SteerMoEError("the prompt has no room left for the recording's words; shorten it")
    shown = [index for index in range(len(said)) if index in kept or index - 1 in kept]
    return join_texts((lines[i], said[i].language) if i in kept else (GAP, None) for i in shown).strip()


def _by_relevance(texts: Sequence[str], question: str) -> list[int]:
    def stems(text: str) -> set[str]:
        return {word[:6] for word in tokens(text, None)}

    asked = stems(question)
    shared = [stems(text) & asked for text in texts]
    counts = Counter(stem for own in shared for stem in own)
    # A word that is in a tenth of the turns tells nothing.
    scores = [sum(max(0.0, math.log(len(texts) / 10 / counts[stem])) for stem in own) for own in shared]
    near = [max(score, *(0.6 * other for other in scores[max(0, i - 1) : i + 2])) for i, score in enumerate(scores)]
    # Reversing the bits of the indices visits them evenly.
    return sorted(range(len(texts)), key=lambda index: (-near[index], f"{index:032b}"[::-1]))


@torch.inference_mode()
def audio_tokens(network: Network, turns: Sequence[Turn]) -> list[Tensor]:
    encode = network.encode if network.aligner.kept is None else network.encode_kept
    return in_batches(network, lambda batch: network.audio_tokens(encode([turn.samples for turn in batch])), turns)


def prompts_about(
    network: Network, recordings: Sequence[Recording], questions: Sequence[str], options: DecodeOptions
) -> list[Prompt | SteerMoEError]:
    """For each recording: its audio tokens if it is one clip, its words where it has speech, and the question."""
    clips: dict[int, Turn] = {}

    def noting_clips() -> Iterator[Turn | End]:
        index = 0
        for item in Reader(network, options).stream(recordings):
            if isinstance(item, Turn) and item.id == recordings[index].row.id and network.config.llm_hears:
                clips[index] = item
            index += isinstance(item, End)
            yield item

    chat, stream = network.llm.chat, noting_clips()
    found = list(
        gather(
            recognize(network, stream, options) if network.config.modes else (i for i in stream if isinstance(i, End))
        )
    )
    audio = dict(zip(clips, audio_tokens(network, list(clips.values())), strict=True))
    prompts: list[Prompt | SteerMoEError] = []
    for index, ((end, said), question) in enumerate(zip(found, questions, strict=True)):
        room = prompt_limit(network) - len(chat.prompt(question, audio.get(index))) - FRAME_TOKENS
        words = passages(network, said, question, room)
        if end.error or (
            not any(segment.text for segment in said) and index not in audio
        ):  # the LLM would make something up
            prompts.append(end.error or no_speech(end.id))
        else:
            prompts.append(chat.prompt(about(words, question), audio.get(index)))
    return prompts


def no_speech(name: str) -> SteerMoEError:
    return SteerMoEError(f"{name}: has no speech, and this model hears nothing but words in it")
