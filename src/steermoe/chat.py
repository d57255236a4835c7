"""Answering questions, about recordings or about nothing but their own text."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from steermoe.decoding.turns import End, Turn, in_batches
from steermoe.errors import SteerMoEError
from steermoe.models.llm.prompts import Prompt, about
from steermoe.models.model import SteerMoE
from steermoe.models.search import Beam, Hypothesis, Sampling
from steermoe.options import DecodeOptions, check_text
from steermoe.recordings import Reader, Recording, gather
from steermoe.runtime.batching import map_grouped
from steermoe.session import recognize
from steermoe.text.normalize import tokens
from steermoe.transcripts.results import Segment, join_texts

MAX_PROMPT_TOKENS = 8192
FRAME_TOKENS = 128  # kept free for the chat template and the words around a transcript
GAP = "[...]"


def check_question(question: str) -> None:
    if not question.strip():
        raise SteerMoEError("the question is empty")
    check_text(question, "the question")


def prompt_limit(model: SteerMoE) -> int:
    return min(MAX_PROMPT_TOKENS, model.llm.max_tokens - 1)


def _budgets(model: SteerMoE, prompts: Sequence[Prompt], max_tokens: int) -> list[int]:
    if max_tokens < 1:
        raise SteerMoEError(f"max tokens {max_tokens}: an answer needs at least 1")
    if (longest := max(map(len, prompts))) > prompt_limit(model):
        raise SteerMoEError(f"the question makes a prompt of {longest} tokens; shorten it to {prompt_limit(model)}")
    return [min(max_tokens, model.llm.max_tokens - len(prompt)) for prompt in prompts]


@torch.inference_mode()
def answer(model: SteerMoE, prompts: Sequence[Prompt], max_tokens: int) -> list[Hypothesis]:
    """The LLM's greedy answers. Repeating oneself may be what was asked, so only `max_tokens` stops them."""
    with model.lock:
        return model.llm.write(prompts, _budgets(model, prompts, max_tokens), stop_loops=False)


@torch.inference_mode()
def answering(
    model: SteerMoE, prompt: Prompt, max_tokens: int, sampling: Sampling | None = None, stops: Sequence[str] = ()
) -> Iterator[tuple[str, Hypothesis | None]]:
    """After each token, the whole characters that it adds to the answer; after the last, the answer too.

    It ends before the first of `stops`, so whatever may be the start of one is held back.
    """
    sent = 0
    with model.lock:
        steps = model.llm.writing([prompt], _budgets(model, [prompt], max_tokens), 1, False, sampling)

    def step() -> list[Beam] | None:
        with model.lock:  # a token at a time, so that a caller who stops reading holds nobody up
            return next(steps, None)

    for written, (search,) in enumerate(iter(step, None), 1):
        text = search.text if search.done else search.text.rstrip("\ufffd")
        if places := [text.index(stop) for stop in stops if stop in text]:
            yield text[sent : min(places)], Hypothesis(text[: min(places)], 0.0, written)
            return
        held = [size for stop in stops for size in range(len(stop)) if text.endswith(stop[:size]) and not search.done]
        text = text[: len(text) - max(held, default=0)]
        yield text[sent:], search.finished[0] if search.done else None
        sent = max(sent, len(text))


def passages(model: SteerMoE, segments: Sequence[Segment], question: str, room: int) -> str:
    """The transcript if it fits `room` tokens. Else the turns near the question's rarer words, and an even spread."""
    said = [segment for segment in segments if segment.text]
    named = len({segment.speaker for segment in said}) > 1
    lines = [f"\n{segment.speaker or '?'}: {segment.text}" if named else segment.text for segment in said]
    costs = [len(model.llm.chat.tokens(" " + line)) for line in lines]
    kept = set(range(len(said)))
    if sum(costs) > room:
        kept, gap = set(), len(model.llm.chat.tokens(" " + GAP))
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


def listener(model: SteerMoE, said: Sequence[Segment]) -> SteerMoE | None:
    """The model whose audio tokens the LLM gets for a clip with these words. A fallback is loaded only for sounds."""
    spoken = [segment for segment in said if segment.text]
    if model.config.llm_hears and not model.config.architecture.is_cascade:
        return model
    if model.config.llm_hears and len(spoken) == 1 and spoken[0].language in (*model.decoder.languages, None):
        return model
    if model.config.architecture.fallback is None or spoken:
        return None
    fallback = model.fallback
    same_llm = fallback.config.architecture.llm == model.config.architecture.llm
    return fallback if same_llm and fallback.config.llm_hears else None


def audio_tokens(model: SteerMoE, clips: Sequence[tuple[Turn, Sequence[Segment]]]) -> list[Tensor]:
    """For each clip, given what was said in it."""

    def work(batch: list[Turn]) -> list[Tensor]:
        samples, tail = [turn.samples for turn in batch], model.config.kept_tail
        said = [clips[int(turn.id)][1] for turn in batch]
        languages = [next((segment.language for segment in own if segment.text), None) for own in said]
        encoded = model.encoder.encode(samples, languages) if tail is None else model.encoder.encode_kept(samples, tail)
        texts = [join_texts((segment.text, segment.language) for segment in own) for own in said]
        return model.projector.project(model.projector.hear(encoded, texts, languages), transcribing=False)

    return in_batches(model, work, [replace(turn, id=str(index)) for index, (turn, _) in enumerate(clips)])


def prompts_about(
    model: SteerMoE, recordings: Sequence[Recording], questions: Sequence[str], options: DecodeOptions
) -> list[Prompt | SteerMoEError]:
    """For each recording: its audio tokens if it is one clip, its words where it has speech, and the question."""
    clips: dict[int, Turn] = {}

    def noting_clips() -> Iterator[Turn | End]:
        index = 0
        for item in Reader(model, options).stream(recordings):
            if isinstance(item, Turn) and item.id == recordings[index].row.id:
                clips[index] = item
            index += isinstance(item, End)
            yield item

    chat, stream = model.llm.chat, noting_clips()
    found = list(
        gather(recognize(model, stream, options) if model.config.modes else (i for i in stream if isinstance(i, End)))
    )
    listeners = {index: own for index in clips if (own := listener(model, found[index][1]))}
    heard = map_grouped(
        audio_tokens, [(clips[index], found[index][1]) for index in listeners], list(listeners.values())
    )
    audio = dict(zip(listeners, heard, strict=True))
    prompts: list[Prompt | SteerMoEError] = []
    for index, ((end, said), question) in enumerate(zip(found, questions, strict=True)):
        room = prompt_limit(model) - len(chat.prompt(question, audio.get(index))) - FRAME_TOKENS
        words = passages(model, said, question, room)
        if end.error or (
            not any(segment.text for segment in said) and index not in audio
        ):  # the LLM would make something up
            prompts.append(end.error or no_speech(end.id))
        else:
            prompts.append(chat.prompt(about(words, question), audio.get(index)))
    return prompts


def no_speech(name: str) -> SteerMoEError:
    return SteerMoEError(f"{name}: has no speech, and this model hears nothing but words in it")
