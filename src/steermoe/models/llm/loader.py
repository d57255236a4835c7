"""Loading the LLM on first use, so that a draft never pays for it."""

from functools import cached_property

import torch

from steermoe.errors import SteerMoEError
from steermoe.models.config import Architecture, Base
from steermoe.models.hub import read_config
from steermoe.models.llm.causal import LLM
from steermoe.models.llm.cross_attention import CrossAttention
from steermoe.models.llm.granite import load_granite
from steermoe.models.llm.prompts import Chat
from steermoe.models.llm.tokenizer import PLAIN, PlainTokenizer
from steermoe.runtime.placement import Placement


class LLMLoader:
    def __init__(self, shape: Architecture, placement: Placement) -> None:
        self.shape, self.placement = shape, placement
        self.attention: CrossAttention | None = None

    @property
    def _base(self) -> Base:
        if self.shape.llm is None:
            raise SteerMoEError(f"{self.shape.encoder.id}: has no LLM, so it only transcribes")
        return self.shape.llm

    @cached_property
    def width(self) -> int:
        if width := read_config(self._base).get("hidden_size"):
            return int(width)
        from steermoe.models.pretrained import llm_width

        return llm_width(self._base)

    @cached_property
    def chat(self) -> Chat:
        from steermoe.models.pretrained import load_tokenizer

        return Chat(load_tokenizer(self._base))

    @property
    def loaded(self) -> LLM:
        """For its embeddings, which both share: whichever is in memory."""
        return self.exact if "exact" in vars(self) else self.fast

    @cached_property
    def exact(self) -> LLM:
        return self._load(self.placement.exact)

    @cached_property
    def fast(self) -> LLM:
        if not self.placement.int8 or self.shape.llm_lora:
            return self.exact
        if granite := load_granite(self._base, self.placement):
            tokenizer = PlainTokenizer(self._base) if self._base.id == PLAIN else self.chat.tokenizer
            return LLM(granite, tokenizer, self.attention)
        llm = self._load(self.placement)
        if self.placement.dtype == torch.bfloat16:
            llm.model.set_attn_implementation("eager")  # for the reason in runtime/kernels.py
        try:
            llm.model(torch.tensor([[llm.chat.end]]), use_cache=False)
        except AttributeError:  # such as Mamba, which reads its layers' weights instead of calling them
            return self.exact
        return llm

    def is_same_as(self, other: "LLMLoader") -> bool:
        """Whether two models can share one LLM: it is the same, and neither has trained parts inside it."""
        shapes = self.shape, other.shape
        return self.shape.llm == other.shape.llm and not any(shape.attention or shape.llm_lora for shape in shapes)

    def _load(self, placement: Placement) -> LLM:
        from steermoe.models.pretrained import causal_llm

        return LLM(causal_llm(self._base, placement), self.chat.tokenizer, self.attention)


def load_llm(base: Base, placement: Placement) -> LLM:
    """One that belongs to no model."""
    from steermoe.models.pretrained import causal_llm, load_tokenizer

    return LLM(causal_llm(base, placement), load_tokenizer(base))
