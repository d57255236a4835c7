"""What a turn may know of its conversation, and the two ways in which that reaches the LLM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor

from steermoe.models.config import Architecture
from steermoe.models.llm import cross_attention as attention
from steermoe.models.llm.causal import LLM
from steermoe.models.llm.cross_attention import Memory
from steermoe.models.llm.prompts import Prompt
from steermoe.models.llm.wording import WORDINGS
from steermoe.options import Sides
from steermoe.text.languages import UNSPACED
from steermoe.text.normalize import tokens

PAST_TURNS, FUTURE_TURNS = 4, 2
EARLIER_TURNS = 500  # before those, that lend their names and terms
SIDE_CHARACTERS = 600  # of each side, the nearest this many are read


@dataclass(frozen=True)
class Neighbour:
    text: str
    speaker: str | None = None
    id: str | None = None  # of the turn that it was heard in; None for text that was given
    audio: Tensor | None = field(default=None, compare=False)  # its audio tokens, for where there is no text
    identified: Any = field(default=None, compare=False, repr=False)  # its language scores, if it came as audio
    names: Mapping[str, float] | None = field(default=None, compare=False)  # if it was heard: each one's probability


def is_filler(text: str) -> bool:
    """Nothing but a hesitation, or one character."""
    return len(text) < 20 and (len("".join(tokens(text, None))) < 2 or (text.isascii() and not tokens(text, "en")))


def _nearest(turns: tuple[Neighbour, ...], count: int, backwards: bool) -> tuple[Neighbour, ...]:
    step, room, kept = -1 if backwards else 1, SIDE_CHARACTERS, []
    for turn in turns[::step][:count]:
        if room > 0 and (not is_filler(turn.text) if turn.text else turn.audio is not None):
            kept.append(replace(turn, text=turn.text[::step][:room][::step]))
            room -= len(turn.text)
    return tuple(kept[::step])


@dataclass(frozen=True)
class Context:
    past: tuple[Neighbour, ...] = ()
    future: tuple[Neighbour, ...] = ()
    keywords: tuple[str, ...] = ()
    speaker: str | None = None  # of the turn itself
    earlier: tuple[Mapping[str, float], ...] = ()  # the names of each turn before `past`

    @property
    def turns(self) -> tuple[Neighbour, ...]:
        return self.past + self.future

    def on(self, sides: Sides) -> Self:
        """With the turns of those sides alone."""
        if sides == "none":
            return replace(self, earlier=(), past=(), future=())
        return replace(self, future=self.future if sides == "both" else ())

    def readable(self) -> Self:
        """What the LLM gets: the nearest turns' words, less any fillers."""
        past = _nearest(self.past, PAST_TURNS, backwards=True)
        return replace(self, past=past, future=_nearest(self.future, FUTURE_TURNS, backwards=False))


def transcription_prompt(
    llm: LLM, shape: Architecture, audio: Tensor | None, context: Context, language: str | None, prompted: bool = False
) -> Prompt:
    """What the LLM reads before a transcript. Cross-attention takes the context, unless it is to be `prompted`."""
    if shape.attention and not prompted:
        return by_attention(llm, shape.instruction, audio, context, hears=shape.attention.audio > 0)
    return in_prompt(llm, shape.instruction, audio, context, language)


def in_prompt(llm: LLM, instruction: str, audio: Tensor | None, context: Context, language: str | None) -> Prompt:
    """Later turns go into an instruction in the turn's language. Earlier ones open the reply, for it to continue."""
    wording, space = WORDINGS.get(language or "en", WORDINGS["en"]), "" if language in UNSPACED else " "
    past, future = ([turn for turn in side if turn.text] for side in (context.past, context.future))

    def separators(turns: Sequence[Neighbour]) -> list[str]:
        """What stands before each turn: a new line where the speaker changes."""
        return ["", *("\n" if last.speaker != turn.speaker else space for last, turn in pairwise(turns))]

    def joined(turns: Sequence[Neighbour]) -> str:
        return "".join(gap + turn.text for gap, turn in zip(separators(turns), turns, strict=False))

    parts = (wording.keywords, ", ".join(context.keywords)), (wording.future, joined(future))
    lines = [f"{label} {text}" for label, text in parts if text]
    prompt = llm.chat.around("\n".join([*lines, wording.transcribe]) if lines or past else instruction, audio)
    if not past:
        return prompt
    separator = separators([past[-1], Neighbour("", context.speaker)])[1]
    return replace(prompt, after=prompt.after + llm.chat.tokens(joined(past)), separator=separator)


def by_attention(llm: LLM, instruction: str, audio: Tensor | None, context: Context, hears: bool) -> Prompt:
    """The prompt is that of a turn on its own. With `hears`, a neighbour without text is read as audio."""
    sides = [
        *((attention.PAST, turn) for turn in context.past),
        *((attention.FUTURE, turn) for turn in context.future),
        *((attention.KEYWORD, Neighbour(word)) for word in context.keywords),
    ]
    embeddings, marks = [], []
    for side, turn in sides:
        read = llm.embed([llm.chat.tokens(" " + turn.text)])[0] if turn.text else turn.audio if hears else None
        if read is not None:
            same = turn.speaker is not None and turn.speaker == context.speaker
            speaker = attention.SAME_SPEAKER if same else attention.OTHER_SPEAKER
            embeddings.append(read.float())
            marks += [
                (side, speaker, attention.INSIDE if index else attention.TURN_CHANGE) for index in range(len(read))
            ]
    memory = Memory(torch.cat(embeddings), torch.tensor(marks, device=llm.model.device)) if marks else None
    return replace(llm.chat.around(instruction, audio), memory=memory)
