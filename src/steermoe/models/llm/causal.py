"""Any causal LLM of transformers, frozen: it scores given text, or writes its own."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from steermoe.models.encoders.base import length_mask
from steermoe.models.llm.cross_attention import CrossAttention
from steermoe.models.llm.granite import Granite, KeyValueCache
from steermoe.models.llm.prefixes import Cache, LastPrefix
from steermoe.models.llm.prompts import Chat, Prompt
from steermoe.models.llm.tree import Tree, tree_mask
from steermoe.models.lora import LoRA
from steermoe.models.prefix_tree import Match
from steermoe.models.search import Beam, Forced, Hypothesis, Rules, Sampling, finish, searching
from steermoe.runtime.embedding import StoredEmbedding

LOGITS_AT_ONCE = 16  # rows; each is as long as the vocabulary


# The rows and positions that this thread's pass wants logits at, and a list that gets the states there.
_wanted: ContextVar[tuple[Tensor, Tensor, list[Tensor]] | None] = ContextVar("wanted", default=None)


def _select(_: nn.Module, hidden: tuple[Tensor]) -> Tensor:
    """Selecting just before the output layer leaves any scaling or capping of logits to the model itself."""
    if wanted := _wanted.get():
        rows, positions, states = wanted
        states.append(hidden[0][rows, positions])
        return states[0][None]
    # Given a slice, such as each row's last position, torch would copy the whole output layer for each row.
    return hidden[0].clone(memory_format=torch.contiguous_format)


def _layers(model: nn.Module) -> nn.ModuleList:
    if isinstance(model, Granite):
        return nn.ModuleList(model.layers)
    from transformers import GradientCheckpointingLayer

    return nn.ModuleList(part for part in model.modules() if isinstance(part, GradientCheckpointingLayer))


def _keeps_every_position(cache: Cache) -> bool:
    if isinstance(cache, KeyValueCache):
        return True
    from transformers.cache_utils import DynamicLayer

    return all(type(layer) is DynamicLayer for layer in cache.layers)


class LLM:
    def __init__(self, model: Any, tokenizer: Any, attention: CrossAttention | None = None) -> None:
        self.model, self.attention = model, attention
        self.chat = Chat(tokenizer)
        self.layers = _layers(model)
        self.lora: LoRA | None = None
        ends = model.generation_config.eos_token_id
        self.stops = {self.chat.end, *(ends if isinstance(ends, list) else [ends])} - {None}
        self.max_tokens: int = getattr(model.config.get_text_config(), "max_position_embeddings", 2**15)
        self.shares_opening = True  # not where a layer is run again, since it would add to the cache twice
        self._prefix = LastPrefix()
        model.get_output_embeddings().register_forward_pre_hook(_select)
        # transformers renamed this argument within version 5.
        arguments = inspect.signature(model.forward).parameters
        self._cache = "cache" if "cache" in arguments else "past_key_values"
        self._takes_positions = "position_ids" in arguments  # BLOOM works them out from a plain mask

    def _forward(self, cache: Cache | None, **inputs: Any) -> tuple[Tensor, Cache | None]:
        if not self._takes_positions:
            inputs.pop("position_ids", None)
        output = self.model(**inputs, **{self._cache: cache})
        return output.logits, next((part for part in vars(output).values() if hasattr(part, "reorder_cache")), None)

    def _trained_parts(self, prompts: Sequence[Prompt], context: Sequence[Tensor] | None, where: Tensor) -> ExitStack:
        """For one pass: cross-attention if there is context to read, and no LoRA for plain text."""
        parts = ExitStack()
        if self.lora and not any(prompt.heard for prompt in prompts):
            parts.enter_context(self.lora.switched_off())
        if self.attention and context:
            parts.enter_context(self.attention.injected(list(self.layers), context, where))
        return parts

    @property
    def scores_side_by_side(self) -> bool:
        """Whether two threads may `score` at once. Trained parts are switched on and off for all of them."""
        return self.model.device.type == "cpu" and not (self.lora or self.attention) and self._opening is not None

    def _context(self, prompts: Sequence[Prompt]) -> list[Tensor] | None:
        return self.attention.encode([prompt.memory for prompt in prompts]) if self.attention else None

    @cached_property
    def _opening(self) -> Cache | None:
        """The state after the template's opening, which is most of a short clip's prompt.

        None for sliding or recurrent layers, which take neither a tree nor several tokens upon a cache, and for
        a model that cannot be given a tree's positions.
        """
        if not self.chat.opening or not self._takes_positions:
            return None
        with torch.inference_mode(False), torch.no_grad():
            tokens = torch.tensor([self.chat.opening], device=self.model.device)
            _, cache = self._forward(None, input_ids=tokens, use_cache=True, logits_to_keep=1)
        return cache if cache is not None and _keeps_every_position(cache) else None

    def _skip_opening(self, prompts: Sequence[Prompt]) -> tuple[Sequence[Prompt], Cache | None]:
        """The prompts without what they all begin with, and the state after it."""
        alike = self.shares_opening and not self.lora and all(prompt.before == self.chat.opening for prompt in prompts)
        if not alike or self._opening is None:
            return prompts, None
        cache = copy.deepcopy(self._opening)
        cache.reorder_cache(torch.zeros(len(prompts), dtype=torch.long, device=self.model.device))
        return [replace(prompt, before=[]) for prompt in prompts], cache

    def _skip_known(self, prompts: Sequence[Prompt], remember: bool) -> tuple[list[Tensor], Cache | None]:
        """Each prompt's inputs from where the state that comes with them ends."""

        def read(cache: Cache | None, inputs: Tensor) -> Cache:
            return self._forward(cache, inputs_embeds=inputs[None], use_cache=True, logits_to_keep=1)[1]

        if remember and not self.lora and self._opening is not None:
            return self._prefix.skip(self._inputs(prompts), read)
        prompts, cache = self._skip_opening(prompts)
        return self._inputs(prompts), cache

    def tokenize(self, text: str) -> list[int]:
        """As it follows other words."""
        return self.chat.tokens(" " + text)

    def spell(self, tokens: Sequence[int]) -> str:
        return self.chat.spell(tokens)

    def embed(self, texts: Sequence[list[int]]) -> Sequence[Tensor]:
        """One (tokens, width) tensor a text."""
        flat = torch.tensor([token for text in texts for token in text], dtype=torch.long, device=self.model.device)
        return self.model.get_input_embeddings()(flat).split([len(text) for text in texts])

    @cached_property
    def embeddings(self) -> Tensor:
        """(vocabulary, width), as the layers get them: Gemma's embedding layer scales its weights."""
        layer = self.model.get_input_embeddings()
        if type(layer) in (nn.Embedding, StoredEmbedding):
            return layer.weight
        with torch.inference_mode(False), torch.no_grad():
            return layer(torch.arange(len(layer.weight), device=self.model.device))

    def _inputs(self, prompts: Sequence[Prompt]) -> list[Tensor]:
        """One (positions, width) tensor a prompt."""
        parts = self.embed([tokens for prompt in prompts for tokens in (prompt.before, prompt.after)])
        return [
            torch.cat([before, after] if prompt.audio is None else [before, prompt.audio.to(before), after])
            for prompt, before, after in zip(prompts, parts[::2], parts[1::2], strict=True)
        ]

    def force(self, prompts: Sequence[Prompt], beams: Sequence[Sequence[list[int]]]) -> Forced:
        """Predict the targets in each prompt's beam in one pass, with logits at their positions alone."""
        prompts, cache = self._skip_opening(prompts)
        trees = [Tree.of(len(prompt), beam) for prompt, beam in zip(prompts, beams, strict=True)]
        full = [replace(prompt, after=prompt.after + tree.tokens) for prompt, tree in zip(prompts, trees, strict=True)]
        # Padding on the right needs no attention mask: a causal model never looks there.
        inputs = pad_sequence(self._inputs(full), batch_first=True)
        branching = {}
        if any(len(beam) > 1 for beam in beams):
            branching = tree_mask(trees, 0 if cache is None else len(self.chat.opening), inputs)
        paths = [(row, path) for row, tree in enumerate(trees) for path in tree.paths]
        places = [(index, row, position) for index, (row, path) in enumerate(paths) for position in path]
        owners, rows, positions = torch.tensor(places, device=inputs.device).T
        states: list[Tensor] = []
        replying = ~length_mask([len(prompt) - prompt.replied - 1 for prompt in prompts], inputs)
        with self._trained_parts(prompts, self._context(prompts), replying) as parts:
            parts.callback(_wanted.reset, _wanted.set((rows, positions, states)))
            logits, _ = self._forward(cache, inputs_embeds=inputs, use_cache=cache is not None, **branching)
        flat = torch.tensor([token for beam in beams for target in beam for token in target], device=inputs.device)
        return Forced(prompts[0].restrict(logits[0].float()), flat, owners, states[0])

    def score(self, prompts: Sequence[Prompt], beams: Sequence[Sequence[list[int]]]) -> list[list[float]]:
        """The log-probability of each target in each prompt's beam."""
        targets = [target for beam in beams for target in beam]
        if self._opening is None:
            repeated = [prompt for prompt, beam in zip(prompts, beams, strict=True) for _ in beam]
            forced = self.force(repeated, [[target] for target in targets])
        else:
            forced = self.force(prompts, beams)
        parts = zip(forced.logits.split(LOGITS_AT_ONCE), forced.targets.split(LOGITS_AT_ONCE), strict=True)
        costs = torch.cat([F.cross_entropy(*part, reduction="none") for part in parts]).cpu()
        scores = (-row.sum().item() for row in costs.split([len(target) for target in targets]))
        return [list(islice(scores, len(beam))) for beam in beams]

    def write(
        self,
        prompts: Sequence[Prompt],
        budgets: Sequence[int],
        beam: int = 1,
        stop_loops: bool = True,
        biases: Sequence[Match] | None = None,
    ) -> list[Hypothesis]:
        """The best continuation of each prompt. It never samples, whatever the LLM's generation config says."""
        return [found[0] for found in finish(self.writing(prompts, budgets, beam, stop_loops, biases=biases))]

    def writing(
        self,
        prompts: Sequence[Prompt],
        budgets: Sequence[int],
        beam: int,
        stop_loops: bool,
        sampling: Sampling | None = None,
        biases: Sequence[Match] | None = None,
        remember: bool = False,
    ) -> Iterator[list[Beam]]:
        """The searches after each token. With `remember`, what the last such call read is not read again."""
        rows, cache = self._skip_known(prompts, remember)
        context = self._context(prompts)
        inputs = pad_sequence(rows, batch_first=True, padding_side="left")
        mask = length_mask([*map(len, rows)], inputs).flip(1).long()
        mask = F.pad(mask, (0 if cache is None else cache.get_seq_length(), 0), value=1)

        def read(count: int, **given: Tensor) -> Tensor:
            nonlocal cache
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -count:]
            with self._trained_parts(prompts, context, positions == positions[:, -1:]):
                logits, cache = self._forward(
                    cache, **given, attention_mask=mask, position_ids=positions, use_cache=True, logits_to_keep=1
                )
            return (sampling or Sampling()).perturb(prompts[0].restrict(logits[:, -1].float())).log_softmax(-1)

        def step(clips: Tensor, parents: Tensor, tokens: Tensor) -> Tensor:
            nonlocal mask, context
            assert cache is not None
            if parents.tolist() != list(range(len(mask))):
                cache.reorder_cache(parents)
                context = context and [part[parents] for part in context]
            mask = F.pad(mask[parents], (0, 1), value=1)
            return read(1, input_ids=tokens[:, None])

        first = read(inputs.shape[1], inputs_embeds=inputs)
        return searching(first, step, Rules(beam, self.stops, self.spell, stop_loops), budgets, biases)
