"""An LLM in this process. Greedy answers that are asked for at the same time are written in one batch."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch

from steermoe.chat.writers import MAX_PROMPT_TOKENS, Ending, Piece, Settings
from steermoe.errors import SteerMoEError
from steermoe.models.llm.causal import LLM
from steermoe.models.llm.prompts import Message, Prompt
from steermoe.models.model import SteerMoE
from steermoe.models.search import Beam, Sampling
from steermoe.runtime.batching import batch_by_size


@dataclass(eq=False)
class _Row:
    prompt: Prompt
    settings: Settings
    pieces: deque[Piece | Exception] = field(default_factory=deque)
    batch: Iterator[None] | None = None  # each step of it writes a token for all its rows
    sent: int = 0  # characters
    done: bool = False

    def note(self, search: Beam, written: int) -> None:
        """Whatever may be the start of a stop, or of a character, is held back."""
        text, stops = search.text if search.done else search.text.rstrip("\ufffd"), self.settings.stops
        places = [text.index(stop) for stop in stops if stop in text]
        self.done, ending = bool(places) or search.done, None
        if self.done:
            cut_off = not places and search.finished[0].runaway
            ending = Ending(
                cut_off, len(self.prompt), written, 0 if self.prompt.audio is None else len(self.prompt.audio)
            )
        else:
            places = [len(text) - size for stop in stops for size in range(len(stop)) if text.endswith(stop[:size])]
        text = text[: min(places, default=len(text))]
        self.pieces.append(Piece(text[self.sent :], ending))
        self.sent = max(self.sent, len(text))


class LocalWriter:
    """It has no thread: whoever needs a token moves the batch on, so one who stops reading holds nobody up."""

    def __init__(self, model: SteerMoE, other: LLM | None = None) -> None:
        """With the model's own LLM, or an `other` one."""
        self._model, self._other, self.hears = model, other, other is None
        self._waiting: deque[_Row] = deque()
        self.run: Callable[[Iterator[None]], object] = lambda steps: next(steps, None)  # takes at least one step

    @property
    def llm(self) -> LLM:
        return self._other or self._model.llm

    @property
    def limit(self) -> int:
        return min(MAX_PROMPT_TOKENS, self.llm.max_tokens - 1)

    def count(self, text: str) -> int:
        return len(self.llm.chat.tokens(text))

    def size(self, messages: Sequence[Message]) -> int:
        return len(self.llm.chat.dialogue(messages))

    def write(self, messages: Sequence[Message], settings: Settings) -> Iterator[Piece]:
        if len(prompt := self.llm.chat.dialogue(messages)) > self.limit:
            raise SteerMoEError(f"the question makes a prompt of {len(prompt)} tokens; shorten it to {self.limit}")
        self._waiting.append(row := _Row(prompt, settings))
        return self._read(row)

    def _read(self, row: _Row) -> Iterator[Piece]:
        try:
            while True:
                while not row.pieces:
                    self.run(self._steps(row))
                if isinstance(piece := row.pieces.popleft(), Exception):
                    raise piece
                yield piece
                if piece.ending:
                    return
        finally:
            row.done = True

    def _steps(self, row: _Row) -> Iterator[None]:
        while not row.done:
            with self._model.lock:
                if row.batch is None:
                    self._form_batches()
                next(row.batch or iter(()), None)
            yield

    def _form_batches(self) -> None:
        """A row that samples goes alone, for its seed's sake. Plain text stays apart, as it must meet no LoRA."""
        rows = [self._waiting.popleft() for _ in range(len(self._waiting))]
        batches = [[row] for row in rows if row.settings.temperature]
        budget = MAX_PROMPT_TOKENS * self._model.placement.batch_scale
        for heard in (False, True):
            alike = [row for row in rows if not row.settings.temperature and row.prompt.heard == heard]
            batches += [[alike[i] for i in own] for own in batch_by_size([len(row.prompt) for row in alike], budget)]
        for own in batches:
            batch = self._writing(own)
            for row in own:
                row.batch = batch

    @torch.inference_mode()
    def _writing(self, rows: list[_Row]) -> Iterator[None]:
        """Repeating oneself may be what was asked, so a loop does not stop an answer."""
        settings, random = rows[0].settings, torch.Generator()
        random.manual_seed(random.seed() if settings.seed is None else settings.seed)
        sampling = Sampling(settings.temperature, random, settings.top_p)
        budgets = [min(row.settings.max_tokens, self.llm.max_tokens - len(row.prompt)) for row in rows]
        try:
            steps = self.llm.writing([row.prompt for row in rows], budgets, 1, False, sampling, remember=True)
            for written, searches in enumerate(steps, 1):
                for row, search in zip(rows, searches, strict=True):
                    if not row.done:
                        row.note(search, written)
                    if row.done:
                        search.budget = 0
                yield
        except BaseException as error:
            for row in rows:
                row.pieces.append(error if isinstance(error, Exception) else SteerMoEError("it was interrupted"))
                row.done = True
            if not isinstance(error, Exception):
                raise
