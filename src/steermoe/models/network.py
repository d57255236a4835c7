"""SteerMoE: a frozen encoder and a frozen LLM, joined by the aligner."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.errors import SteerMoEError
from steermoe.models.aligner import Aligner, pool
from steermoe.models.config import LED_SECONDS, Base, ModelConfig
from steermoe.models.encoders.base import Encoded, Encoder, Head, length_mask
from steermoe.models.encoders.conformer import Parakeet, W2vBert
from steermoe.models.encoders.whisper import WhisperEncoder
from steermoe.models.hub import frozen, pretrained
from steermoe.models.language_id import LanguageProbe, among
from steermoe.models.llm.causal import LLM
from steermoe.models.llm.context import Context, by_attention, in_prompt
from steermoe.models.llm.cross_attention import CrossAttention
from steermoe.models.llm.prompts import Prompt
from steermoe.models.lora import LoRA
from steermoe.runtime.int8 import quantize
from steermoe.runtime.placement import Placement

# By the `model_type` in a base model's config.
ENCODERS: dict[str, Callable[[Base, Placement], Encoder]] = {
    "whisper": WhisperEncoder,
    "parakeet_ctc": Parakeet,
    "wav2vec2-bert": W2vBert,
}


class Network:
    def __init__(self, config: ModelConfig, placement: Placement) -> None:
        self.config, self.placement = config, placement
        shape = config.architecture
        kind = pretrained(AutoConfig, shape.encoder).model_type
        if kind not in ENCODERS:
            raise SteerMoEError(f"{shape.encoder.id}: a {kind} model; encoders can be {', '.join(ENCODERS)}")
        self.encoder = ENCODERS[kind](shape.encoder, placement)
        llm_width = pretrained(AutoConfig, shape.llm).get_text_config().hidden_size if shape.llm else None
        self.aligner = Aligner(len(self.encoder.blocks), self.encoder.width, shape.experts, llm_width, shape.rank)
        if shape.lora:
            self.aligner.lora = LoRA(self.encoder.blocks, shape.lora)
        if placement.int8 and kind == "whisper":
            quantize(self.encoder.model, placement.dtype)
        if shape.attention and llm_width:
            self.aligner.attention = CrossAttention(shape.attention, llm_width)
        if shape.llm_lora:
            self.aligner.llm_lora = self.llm.lora = LoRA(self.llm.layers, shape.llm_lora)
        if config.languages:
            self.aligner.language = LanguageProbe(len(config.languages), self.encoder.width)
        if config.kept_tail is not None:
            self.aligner.kept = copy.deepcopy(self.aligner.steering)
        self.aligner.to(placement.device)
        self.tail = self.encoder.stock_tail if shape.window else shape.tail

    @cached_property
    def llm(self) -> LLM:
        """With its own weights. Loaded on first use, so that a draft never pays for it."""
        return self._load_llm()

    @cached_property
    def scribe(self) -> LLM:
        """The LLM that transcripts are scored or written by: a copy in int8 where that is in use."""
        if not self.placement.int8 or self.config.architecture.llm_lora:
            return self.llm
        scribe = self._load_llm()
        quantize(scribe.model, self.placement.dtype)
        if self.placement.dtype == torch.bfloat16:
            scribe.model.set_attn_implementation("eager")  # for the reason in kernels.py
        try:
            scribe.model(torch.tensor([[scribe.chat.end]]), use_cache=False)
        except AttributeError:  # such as Mamba, which reads its layers' weights instead of calling them
            return self.llm
        return scribe

    def _load_llm(self) -> LLM:
        base = self.config.architecture.llm
        if base is None:
            raise SteerMoEError(f"{self.config.architecture.encoder.id}: has no LLM, so it only transcribes")
        model = frozen(AutoModelForCausalLM, base, self.placement)
        return LLM(model, pretrained(AutoTokenizer, base), self.aligner.attention)

    @property
    def head(self) -> Head:
        if self.encoder.head is None:
            raise SteerMoEError(f"{self.config.architecture.encoder.id}: has no head to draft with")
        return self.encoder.head

    def scale_projection(self, token_scale: float) -> None:
        """Make a new projection's audio tokens at most `token_scale` times as large as the LLM's embeddings."""
        assert self.aligner.projection is not None
        scale = token_scale * self.llm.model.get_input_embeddings().weight.std().item()
        for parameter in self.aligner.projection[-1].parameters():
            parameter.data *= scale

    def recompute_activations(self, llm: bool) -> None:
        """Gradient checkpointing. transformers' own needs training mode, which would switch dropout on."""
        layers = list(self.encoder.blocks)
        if llm:
            self.llm.shares_opening = False
            layers += self.llm.layers
        for layer in layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def padded_seconds(self, seconds: float, stock: bool = False) -> float:
        return min(seconds + (self.encoder.stock_tail if stock else self.tail), self.encoder.window)

    def encode(self, clips: Sequence[Waveform]) -> Encoded:
        return self.encoder.encode(self._led(clips), self.tail, self.aligner.steering)

    def encode_kept(self, clips: Sequence[Waveform]) -> Encoded:
        """As the encoder was when the projection was trained."""
        assert self.config.kept_tail is not None
        tail = self.tail if self.config.architecture.window else self.config.kept_tail
        return self.encoder.encode(self._led(clips), tail, self.aligner.kept)

    def encode_stock(self, clips: Sequence[Waveform]) -> Encoded:
        """The encoder as it was published, unsteered and with its own padding: the teacher."""
        with self.aligner.lora.switched_off() if self.aligner.lora else nullcontext():
            return self.encoder.encode(self._led(clips), self.encoder.stock_tail, None)

    def _led(self, clips: Sequence[Waveform]) -> list[Waveform]:
        """A lone word that is cut out tightly sounds like a click, unless some silence comes first."""
        lead = round(self.config.architecture.lead * SAMPLE_RATE)
        return [np.pad(clip, (lead, 0)) if len(clip) < LED_SECONDS * SAMPLE_RATE else clip for clip in clips]

    def mean_frames(self, encoded: Encoded) -> Tensor:
        """(clips, encoder width), without their tails."""
        own = length_mask([max(1, int(s * self.encoder.frame_rate)) for s in encoded.seconds], encoded.hidden)
        return pool(self.encoder.norm(encoded.hidden).float(), own & encoded.mask, own.shape[1], "average")[:, 0]

    def language_logprobs(self, encoded: Encoded, languages: Sequence[Sequence[str]]) -> Tensor:
        """(clips, the head's languages), among each clip's `languages` (empty: any)."""
        logprobs = self.head.language_logprobs(encoded, encoded.mask[:, None])
        logprobs = among(logprobs, self.head.languages, languages)[:, 0]
        if self.aligner.language is None:
            return logprobs
        known = [*map(list(self.head.languages).index, self.config.languages)]
        return self.aligner.language(self.mean_frames(encoded), logprobs, known)

    def transcription(
        self, audio: Tensor | None, context: Context, language: str | None, prompted: bool = False
    ) -> Prompt:
        """What the LLM reads before a transcript. Cross-attention takes the context, unless it is to be `prompted`."""
        shape = self.config.architecture
        if shape.attention and not prompted:
            return by_attention(self.scribe, shape.instruction, audio, context, hears=shape.attention.audio > 0)
        return in_prompt(self.scribe, shape.instruction, audio, context, language)

    def pooled(self, encoded: Encoded) -> list[Tensor]:
        """Pool and norm: one (tokens, encoder width) tensor a clip."""
        shape = self.config.architecture
        pooled = self.encoder.norm(pool(encoded.hidden, encoded.mask, shape.pool, shape.pooling)).float()
        return [row[: math.ceil(frames / shape.pool)] for row, frames in zip(pooled, encoded.frames, strict=True)]

    def audio_tokens(self, encoded: Encoded) -> list[Tensor]:
        """One (tokens, LLM width) tensor a clip."""
        assert self.aligner.projection is not None
        pooled = self.pooled(encoded)
        return list(self.aligner.projection(torch.cat(pooled)).split([len(clip) for clip in pooled]))
