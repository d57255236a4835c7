"""A loaded model: a steered encoder, its decoder, an LLM, and the aligner that joins them."""

import copy
import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pkgutil import resolve_name

import torch
from torch.utils.checkpoint import checkpoint

from steermoe.errors import SteerMoEError
from steermoe.models.aligner import Aligner, LanguageSteering, Steering, projection
from steermoe.models.config import ModelConfig
from steermoe.models.decoders import DECODERS
from steermoe.models.decoders.base import Decoder
from steermoe.models.encoders import ENCODERS
from steermoe.models.encoders.base import Encoder
from steermoe.models.hub import model_type
from steermoe.models.language_id import OTHER, LanguageIdentifier
from steermoe.models.llm.causal import LLM
from steermoe.models.llm.context import Context, transcription_prompt
from steermoe.models.llm.cross_attention import CrossAttention
from steermoe.models.llm.loader import LLMLoader
from steermoe.models.llm.prompts import Prompt
from steermoe.models.llm.subwords import SubWords
from steermoe.models.lora import LoRA
from steermoe.models.projector import Projector
from steermoe.models.sound_id import SoundClassifier
from steermoe.models.steered import SteeredEncoder
from steermoe.runtime.placement import Placement

log = logging.getLogger(__name__)


class SteerMoE:
    """It only holds the parts. `load` opens another model by its name, for the languages that this one lacks."""

    def __init__(self, config: ModelConfig, placement: Placement, load: "Callable[[str, Placement], SteerMoE]") -> None:
        self.config, self.placement, self._load = config, placement, load
        # Threads take turns, a batch at a time: a pass puts hooks on the LLM, and parts are loaded on first use.
        self.lock = threading.RLock()
        shape = config.architecture
        kind = model_type(shape.encoder)
        if kind not in ENCODERS:
            raise SteerMoEError(f"{shape.encoder.id}: a {kind} model; encoders can be {', '.join(ENCODERS)}")
        base: Encoder = resolve_name(ENCODERS[kind])(shape.encoder, placement.exact if shape.lora else placement)
        self._decoder: Decoder | None = (
            resolve_name(DECODERS[kind])(base.model, shape.encoder) if kind in DECODERS else None
        )
        self.aligner = aligner = Aligner()
        self.llms = LLMLoader(shape, placement)
        layers = len(base.blocks) - (shape.language_layer or 0)
        if shape.language_layer is not None:
            if layers < 1 or not self.has_decoder or self.decoder.scores_languages:
                raise SteerMoEError(
                    f"{shape.encoder.id}: language_layer needs layers above it, and a transducer or CTC decoder"
                )
            aligner.steering = LanguageSteering(layers, shape.experts, base.width, self.decoder.languages)
        elif shape.experts:
            aligner.steering = Steering(layers, shape.experts, base.width)
        if shape.llm:
            aligner.projection = projection(base.width, self.llms.width, shape.rank)
        if shape.audio_tokens != "pooled" and not (self._decoder and (shape.is_cascade or self._decoder.has_blanks)):
            raise SteerMoEError(f"{shape.encoder.id}: has no decoder that gives {shape.audio_tokens} audio tokens")
        if shape.llm and shape.audio_tokens != "pooled":
            aligner.cue = torch.nn.Parameter(torch.zeros(shape.cue, self.llms.width))
        if shape.lora:
            aligner.lora = LoRA(base.blocks, shape.lora)
        if shape.attention:
            aligner.attention = self.llms.attention = CrossAttention(shape.attention, self.llms.width)
        if shape.llm_lora:
            aligner.llm_lora = self.llm.lora = LoRA(self.llm.layers, shape.llm_lora)
        if config.kept_tail is not None:
            aligner.kept = copy.deepcopy(aligner.steering)
        aligner.to(placement.device)
        self.encoder = SteeredEncoder(base, aligner, shape)
        self.projector = Projector(aligner, base, self._decoder, self.llms, shape)
        classes = (
            self.decoder.languages if self._decoder and self._decoder.scores_languages else (*config.languages, OTHER)
        )
        self.identifier = LanguageIdentifier(classes, len(config.languages), base.width).to(placement.device)
        self.sounds = SoundClassifier(config.sounds, len(base.blocks), base.width).to(placement.device)

    @property
    def has_decoder(self) -> bool:
        return self._decoder is not None

    @property
    def decoder(self) -> Decoder:
        if self._decoder is None:
            raise SteerMoEError(f"{self.config.architecture.encoder.id}: has no decoder to draft with")
        return self._decoder

    @property
    def llm(self) -> LLM:
        """With its published weights, for questions."""
        with self.lock:
            return self.llms.exact

    @property
    def fast_llm(self) -> LLM:
        """For transcripts, and for training: the same, or a copy in int8 where that is in use."""
        with self.lock:
            return self.llms.fast

    @cached_property
    def sub_words(self) -> SubWords | None:
        """What the LLM writes a transcript in from its audio tokens, unless that is its own tokens."""
        compressed = self.config.architecture.audio_tokens == "compressed"
        return SubWords(self.decoder, self.llms.chat) if compressed else None

    def transcription_prompt(
        self, audio: torch.Tensor | None, context: Context, language: str | None, prompted: bool = False
    ) -> Prompt:
        prompt = transcription_prompt(self.fast_llm, self.config.architecture, audio, context, language, prompted)
        return prompt if audio is None else replace(prompt, sub_words=self.sub_words)

    @property
    def fallback(self) -> "SteerMoE":
        """The model for the languages that the decoder lacks. It is downloaded and loaded on first use."""
        with self.lock:
            return self._fallback

    @cached_property
    def _fallback(self) -> "SteerMoE":
        name = self.config.architecture.fallback
        assert name is not None
        log.info("loading the model %s, for what this one's encoder does not know", name)
        with torch.inference_mode(False):
            other = self._load(name, self.placement)
        other.lock = self.lock
        if other.llms.is_same_as(self.llms):
            other.llms = self.llms
        return other

    @cached_property
    def fallback_languages(self) -> tuple[str, ...]:
        """Found without the fallback's weights."""
        if (name := self.config.architecture.fallback) is None:
            return ()
        with self.lock:
            return self._load(name, Placement.without_weights()).decoder.languages

    def recompute_activations(self, llm: bool) -> None:
        """Gradient checkpointing. transformers' own needs training mode, which would switch dropout on."""
        layers = list(self.encoder.base.blocks)
        if llm:
            self.fast_llm.shares_opening = False
            layers += self.fast_llm.layers
        for layer in layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
