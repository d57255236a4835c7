"""Any causal LLM of transformers, frozen: it scores given text, or writes its own."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache
from transformers.cache_utils import DynamicLayer

from steermoe.model.encoder import Forced, length_mask
from steermoe.model.prompts import Chat, Prompt
from steermoe.model.search import Hypothesis, search


class LLM:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model = model
        self.chat = Chat(tokenizer)
        ends = model.generation_config.eos_token_id
        self.stops = {self.chat.end, *(ends if isinstance(ends, list) else [ends])} - {None}
        self.max_tokens: int = getattr(model.config.get_text_config(), "max_position_embeddings", 2**15)
        self.shares_opening = True  # not where a layer is run again, since it would add to the cache twice
        # transformers renamed this argument within version 5.
        self._cache = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def _forward(self, cache: Cache | None, **inputs: Any) -> tuple[Tensor, Cache | None]:
        output = self.model(**inputs, **{self._cache: cache})
        return output.logits, next((value for value in output.values() if isinstance(value, Cache)), None)

    @cached_property
    def _opening(self) -> Cache | None:
        """The state after the template's opening, which is most of a short clip's prompt.

        None for sliding or recurrent layers, which may not resume with several tokens at once.
        """
        if not self.chat.opening:
            return None
        with torch.inference_mode(False), torch.no_grad():
            tokens = torch.tensor([self.chat.opening], device=self.model.device)
            _, cache = self._forward(None, input_ids=tokens, use_cache=True, logits_to_keep=1)
        return cache if cache is not None and all(type(layer) is DynamicLayer for layer in cache.layers) else None

    def _skip_opening(self, prompts: Sequence[Prompt]) -> tuple[Sequence[Prompt], Cache | None]:
        """The prompts without what they all begin with, and the state after it."""
        alike = self.shares_opening and all(prompt.before == self.chat.opening for prompt in prompts)
        if not alike or self._opening is None:
            return prompts, None
        cache = copy.deepcopy(self._opening)
        cache.reorder_cache(torch.zeros(len(prompts), dtype=torch.long, device=self.model.device))
        return [replace(prompt, before=[]) for prompt in prompts], cache

    def _embed(self, prompts: Sequence[Prompt]) -> list[Tensor]:
        """One (positions, width) tensor a prompt."""
        texts = [tokens for prompt in prompts for tokens in (prompt.before, prompt.after)]
        flat = torch.tensor([token for text in texts for token in text], device=self.model.device)
        parts = self.model.get_input_embeddings()(flat).split([len(text) for text in texts])
        return [
            torch.cat([before, after] if prompt.audio is None else [before, prompt.audio.to(before), after])
            for prompt, before, after in zip(prompts, parts[::2], parts[1::2], strict=True)
        ]

    def force(self, prompts: Sequence[Prompt], targets: Sequence[list[int]]) -> Forced:
        """Predict each prompt's target in one pass, with logits at the target positions alone."""
        prompts, cache = self._skip_opening(prompts)
        full = [replace(p, after=p.after + target[:-1]) for p, target in zip(prompts, targets, strict=True)]
        # Padding on the right needs no attention mask: a causal model never looks there.
        inputs = pad_sequence(self._embed(full), batch_first=True)
        given = length_mask([len(prompt) - 1 for prompt in prompts], inputs)
        rows, positions = (length_mask([len(row) for row in full], inputs) & ~given).nonzero(as_tuple=True)
        # Selecting just before the output layer leaves any scaling or capping of logits to the model itself.
        output = self.model.get_output_embeddings()
        with output.register_forward_pre_hook(lambda _, hidden: hidden[0][rows, positions][None]):
            logits, _ = self._forward(cache, inputs_embeds=inputs, use_cache=cache is not None)
        flat = torch.tensor([token for target in targets for token in target], device=inputs.device)
        return Forced(logits[0].float(), flat, rows)

    def score(self, prompts: Sequence[Prompt], targets: Sequence[list[int]]) -> list[float]:
        """The log-probability of each prompt's target."""
        forced = self.force(prompts, targets)
        costs = F.cross_entropy(forced.logits, forced.targets, reduction="none").cpu()
        return [-row.sum().item() for row in costs.split([len(target) for target in targets])]

    def write(
        self, prompts: Sequence[Prompt], budgets: Sequence[int], beam: int = 1, stop_loops: bool = True
    ) -> list[Hypothesis]:
        """The best continuation of each prompt. It never samples, whatever the LLM's generation config says."""
        prompts, cache = self._skip_opening(prompts)
        inputs = pad_sequence(self._embed(prompts), batch_first=True, padding_side="left")
        mask = length_mask([len(prompt) for prompt in prompts], inputs).flip(1).long()
        mask = F.pad(mask, (0 if cache is None else len(self.chat.opening), 0), value=1)

        def read(count: int, **given: Tensor) -> Tensor:
            nonlocal cache
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -count:]
            logits, cache = self._forward(
                cache, **given, attention_mask=mask, position_ids=positions, use_cache=True, logits_to_keep=1
            )
            return logits[:, -1].float().log_softmax(-1)

        def step(clips: Tensor, parents: Tensor, tokens: Tensor) -> Tensor:
            nonlocal mask
            assert cache is not None
            cache.reorder_cache(parents)
            mask = F.pad(mask[parents], (0, 1), value=1)
            return read(1, input_ids=tokens[:, None])

        def spell(tokens: Sequence[int]) -> str:
            return self.chat.tokenizer.decode(list(tokens), skip_special_tokens=True).strip()

        first = read(inputs.shape[1], inputs_embeds=inputs)
        return [found[0] for found in search(first, step, budgets, beam, self.stops, spell, stop_loops)]
