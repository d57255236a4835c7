"""The one prompt builder: audio tokens and users' text inside an LLM's own chat template."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError
from torch import Tensor

from steermoe.errors import SteerMoEError
from steermoe.models.llm.cross_attention import Memory

if TYPE_CHECKING:
    from steermoe.models.llm.subwords import SubWords

SLOT = "\ufffc"  # the object replacement character marks a place in the rendered template


@dataclass(frozen=True)
class Prompt:
    """What the LLM reads for one row: tokens, then any audio tokens, then more tokens."""

    before: list[int]
    audio: Tensor | None  # (audio tokens, LLM width)
    after: list[int]
    heard: bool = False  # it is about a clip; any other prompt meets the stock LLM
    memory: Memory | None = None  # context for cross-attention
    separator: str | None = None  # where the reply has been begun: what stands between that and its rest
    replied: int = 0  # tokens at the end of `after` that are already part of the reply
    sub_words: "SubWords | None" = None  # that the reply is to be written in; the same for a whole batch

    def restrict(self, logits: Tensor) -> Tensor:
        return self.sub_words.restrict(logits) if self.sub_words else logits

    def __len__(self) -> int:
        return len(self.before) + (0 if self.audio is None else len(self.audio)) + len(self.after)


@dataclass(frozen=True)
class Message:
    role: str  # system, user or assistant
    text: str
    audio: Tensor | None = None


def about(transcript: str, question: str) -> str:
    """A question about a clip, with the clip's words where it has any."""
    return f'The speaker says: "{transcript}"\n\n{question}' if transcript else question


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise SteerMoEError(f"{tokenizer.name_or_path}: has no chat template; choose an instruct model")
        self.tokenizer = tokenizer
        self.first_token = cache(lambda piece: (self.tokens(piece) or [self.end])[0])
        self._controls = {id for id, token in tokenizer.added_tokens_decoder.items() if token.content.strip()}
        self._opening, self._closing = self._render("user").split(SLOT)
        self.opening = self._encode((self._opening, False))
        self._trims = f" {SLOT} " not in self._render("user", content=f" {SLOT} ").replace(self._opening, "", 1)
        ending = self._encode((self._render("user", "assistant", reply=False).rpartition(SLOT)[2], False))
        # The token that ends the assistant's turn, which is not always the tokenizer's end token.
        self.end: int = next((token for token in ending if token in self._controls), tokenizer.eos_token_id)

    def prompt(self, text: str, audio: Tensor | None = None) -> Prompt:
        """One user turn: the audio tokens, if any, then `text`."""
        if audio is not None:
            return self.around(text, audio)
        return self.dialogue([Message("user", text)])

    def dialogue(self, messages: Sequence[Message]) -> Prompt:
        """Several turns, of which one may open with audio tokens."""
        try:
            frames = self._render(*(message.role for message in messages), reply=True).split(SLOT)
        except TemplateError as error:
            raise SteerMoEError(f"the LLM's chat template refuses these turns: {error}") from error
        if len(frames) != len(messages) + 1:
            raise SteerMoEError("the LLM's chat template leaves out or repeats some of these turns")
        parts: list[list[tuple[str, bool]]] = [[(frames[0], False)]]
        audio = None
        for message, frame in zip(messages, frames[1:], strict=True):
            text = message.text.strip() if self._trims else message.text
            if message.audio is not None:
                audio, text = message.audio, "\n" + text.strip()
                parts.append([])
            parts[-1] += [(text, True), (frame, False)]
        before, *after = (self._encode(*part) for part in parts)
        return Prompt(before, audio, after[0] if after else [], heard=audio is not None)

    def around(self, text: str, audio: Tensor | None) -> Prompt:
        """The turn of a prompt with audio, whose place may be left empty."""
        after = self._encode((f"\n{text.strip()}", True), (self._closing, False))
        return Prompt(self.opening, audio, after, heard=True)

    def tokens(self, text: str) -> list[int]:
        return self._encode((text, True))

    def spell(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), skip_special_tokens=True).strip()

    def placed_tokens(self, text: str) -> tuple[list[int], list[int]]:
        """With the character at which each starts."""
        found = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
        return found.input_ids, [start for start, _ in found.offset_mapping]

    def target(self, text: str) -> list[int]:
        """`text` and exactly one end token."""
        return [*self.tokens(text), self.end]

    def reply(self, prompt: Prompt, text: str) -> list[int]:
        """The target that `text` is after this prompt."""
        tokenize = prompt.sub_words.tokenize if prompt.sub_words else self.tokens
        return [*tokenize((prompt.separator or "") + text), self.end]

    def _render(self, *roles: str, content: str = SLOT, reply: bool = True) -> str:
        """Some templates open a block for thinking whatever they are told. It is closed, so that the reply follows."""
        text: str = self.tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role in roles],
            tokenize=False,
            add_generation_prompt=reply,
            enable_thinking=False,
        )
        return text + "\n</think>\n\n" * text.rstrip().endswith("<think>")

    def _encode(self, *pieces: tuple[str, bool]) -> list[int]:
        """Tokenise the pieces as one text. In those that a user typed (True), control tokens stay text."""
        text = "".join(piece for piece, _ in pieces)
        typed = b"".join(bytes([by_user]) * len(piece) for piece, by_user in pieces)
        encoding = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        tokens = []
        for token, (start, end) in zip(encoding.input_ids, encoding.offset_mapping, strict=True):
            middle = (start + end) // 2
            if token in self._controls and typed[middle]:
                tokens += self._encode((text[start:middle], False)) + self._encode((text[middle:end], False))
            else:
                tokens.append(token)
        return tokens
