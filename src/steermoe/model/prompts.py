"""The one prompt builder: audio tokens and users' text inside an LLM's own chat template."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from steermoe.errors import SteerMoEError

SLOT = "\ufffc"  # the object replacement character marks a place in the rendered template


@dataclass(frozen=True)
class Prompt:
    """What the LLM reads for one row: tokens, then any audio tokens, then more tokens."""

    before: list[int]
    audio: Tensor | None  # (audio tokens, LLM width)
    after: list[int]

    def __len__(self) -> int:
        return len(self.before) + (0 if self.audio is None else len(self.audio)) + len(self.after)


def about(transcript: str, question: str) -> str:
    """A question about a clip, with the clip's words where it has any."""
    return f'The speaker says: "{transcript}"\n\n{question}' if transcript else question


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise SteerMoEError(f"{tokenizer.name_or_path}: has no chat template; choose an instruct model")
        self.tokenizer = tokenizer
        self._controls = {id for id, token in tokenizer.added_tokens_decoder.items() if token.content.strip()}
        self._opening, self._closing = self._render("user").split(SLOT)
        self.opening = self._encode(self._opening)
        ending = self._encode(self._render("user", "assistant").rpartition(SLOT)[2])
        # The token that ends the assistant's turn, which is not always the tokenizer's end token.
        self.end: int = next((token for token in ending if token in self._controls), tokenizer.eos_token_id)

    def prompt(self, text: str, audio: Tensor | None = None) -> Prompt:
        """One user turn: the audio tokens, if any, then `text`."""
        if audio is not None:
            return self.around(text, audio)
        rendered = self._render("user", content=text)
        return Prompt(self._encode(rendered, len(self._opening), len(self._closing)), None, [])

    def around(self, text: str, audio: Tensor | None) -> Prompt:
        """The turn of a prompt with audio, whose place may be left empty."""
        return Prompt(self.opening, audio, self._encode(f"\n{text.strip()}{self._closing}", 0, len(self._closing)))

    def target(self, text: str) -> list[int]:
        """`text` and exactly one end token."""
        return [*self._encode(text, 0, 0), self.end]

    def _render(self, *roles: str, content: str = SLOT) -> str:
        return self.tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role in roles],
            tokenize=False,
            add_generation_prompt=roles[-1] == "user",
            enable_thinking=False,
        )

    def _encode(self, text: str, opening: int | None = None, closing: int = 0) -> list[int]:
        """Tokenise `text`. Between its `opening` and `closing` characters, control tokens stay text."""
        encoding = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        tokens = []
        for token, (start, end) in zip(encoding.input_ids, encoding.offset_mapping, strict=True):
            typed = opening is not None and opening <= start and end <= len(text) - closing
            if typed and token in self._controls:
                middle = (start + end) // 2
                tokens += self._encode(text[start:middle]) + self._encode(text[middle:end])
            else:
                tokens.append(token)
        return tokens
