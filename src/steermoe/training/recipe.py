"""Recipes: what to build, from what, in which stages."""

import os
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from steermoe.models.config import Architecture, Evidence, Settings, Skill, later_key
from steermoe.options import Decode

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]


class Data(Settings):
    train: list[str] = []
    valid: str | None = None
    encoding: str = "utf-8-sig"
    holdout: float = Field(default=0.05, ge=0, lt=1)  # of each manifest, when there is no `valid`
    hours: float | None = later_key(None, gt=0)  # of a larger corpus, a sample of this size is used
    decode_up_to: int = Field(default=20_000, ge=0)  # rows of a manifest; in a larger one `duration` is trusted
    targets: Literal["references", "teacher"] = "references"
    restyle: bool = True  # references without case and punctuation take the teacher's
    lowercase: bool = later_key(False)  # references go into lower case instead, which needs no teacher
    teacher: Literal["stock", "start"] = "stock"  # whose transcripts those are: the stock encoder's, or the start's
    sounds: bool = False  # rows with a question and no text hold no speech
    short: Share = 1.0  # of the turns under two characters, those that are kept
    crops: int = Field(default=0, ge=0)  # short pieces of the clips, transcribed by the teacher
    repeats: list[PositiveInt] = later_key([])  # how many times each of the first manifests counts in an epoch
    phrases: int = later_key(0, ge=0)  # pieces of one or a few words that are tried from each clip
    phrases_up_to: float = later_key(30.0, gt=0)  # seconds of such a clip; a short one gives them for less work
    dev: list[str] = later_key([])  # more manifests, for fitting the rescorer and the smoothing of languages alone
    balance: Share = 0.0  # 0 samples languages as they come, 1 equally
    wordings: dict[str, list[str]] = {}  # other ways to put a row's question
    questions: list[str] = []  # about what was said, for the `distill` loss


class Augment(Settings):
    """The share of examples that get each change."""

    join: Share = 0.0
    pause: Share = 0.0
    excerpt: Share = 0.0  # of the examples without speech
    speed: Share = 0.0
    reverb: Share = 0.0
    noise: Share = 0.0
    telephone: Share = 0.0
    gain: Share = 0.0
    silence: Share = 0.0  # added examples of nothing but silence, hiss or hum


class Losses(Settings):
    head: Weight = 0.0  # the transcript, through the decoder
    window: Weight = 0.0  # the decoder's predictions against those that it makes from the stock encoder
    features: Weight = 0.0  # the encoder's output against the stock encoder's
    llm: Weight = 0.0  # the transcript, through the LLM
    ctc: Weight = 0.0  # the transcript, from each audio token's likeness to the LLM's embeddings
    text: Weight = 0.0  # the transcript, through the LLM without audio tokens, as `joint` scores it
    embedding: Weight = 0.0  # the mean of the audio tokens against that of the transcript's embeddings
    language: Weight = 0.0  # the language, through the decoder
    consistency: Weight = 0.0  # the LLM's states with context against those without
    answer: Weight = 0.0  # a row's answer, through the LLM
    distill: Weight = 0.0  # the LLM's own answer to the transcript

    @property
    def through_llm(self) -> bool:
        """Whether audio tokens are trained."""
        return bool(self.llm or self.ctc or self.embedding or self.answer or self.distill)

    @property
    def through_decoder(self) -> bool:
        return bool(self.head or self.window or self.features or self.language)

    @property
    def hears(self) -> bool:
        return self.through_llm or self.through_decoder

    @property
    def skills(self) -> set[Skill]:
        taught: dict[Skill, float] = {
            "draft": self.head + self.window + self.features,
            "write": self.llm + self.ctc + self.embedding,
            "answer": self.answer + self.distill,
        }
        return {skill for skill, weight in taught.items() if weight}


class Rates(Settings):
    """Peak learning rates; 0 freezes a group. The defaults are the paper's."""

    vectors: Weight = 1e-2
    scales: Weight | None = None  # by default that of the vectors
    router: Weight = 1e-3
    projection: Weight = 1e-4
    bias: Weight | None = later_key(None)  # the projection's; by default as its weights
    reduction: Weight | None = None  # a factored projection's first factor; by default as the projection
    cue: Weight | None = later_key(None)  # by default as the projection
    lora: Weight = 1e-4
    llm_lora: Weight = 1e-4
    context: Weight | None = None  # the context encoder and the cross-attention; by default a third of the projection's
    gates: Weight | None = None  # by default that of the context


class Neighbours(Settings):
    """How a stage's examples get their context. Each value but `through` is a share of them."""

    through: Literal["prompt", "attention"] = "prompt"
    share: Share = 1.0  # that get any
    noisy: Share = 0.2  # that get the teacher's transcripts instead of the references
    masked: Share = 0.5  # of the sides: up to a quarter of their characters go
    no_future: Share = 0.25
    wrong: Share = later_key(0.0)  # that get the neighbours of a clip from another session
    keywords: Share = later_key(0.0)  # that get keywords: words of their own, among more of that other clip's


class Stage(Settings):
    losses: Losses
    lr: Rates = Rates()
    steps: int | None = Field(default=None, ge=0)  # 0 skips the stage
    epochs: float | None = Field(default=None, gt=0)  # whichever ends first; with neither, one epoch
    batch_seconds: float = Field(default=60.0, gt=0)
    answers: float | None = Field(default=None, ge=0, lt=1)  # the share of examples that have a question
    augment: Augment | None = None  # in place of the recipe's
    context: Neighbours | None = None
    probe: int = Field(default=0, ge=0)  # batches to fit the projection on first; see training/probe.py
    regress: int = later_key(0, ge=0)  # the same for transcription; see training/regression.py
    keep_frames: bool = later_key(False)  # a frozen encoder hears each clip once, with the same changes for all epochs
    warmup: Share = 0.05
    weight_decay: Weight = 0.01
    clip: float = Field(default=1.0, gt=0)
    context_clip: float = Field(default=0.3, gt=0)  # for the context modules' own gradient, before `clip`
    patience: int | None = Field(default=None, ge=1)  # validations without a new best, before it stops with the best

    def rate(self, group: str) -> float:
        """The peak rate of a group of the aligner; 0 if it is frozen, or if no loss reaches it."""
        if group in ("projection", "bias", "reduction", "cue") and not self.losses.through_llm:
            return 0.0
        if group in ("vectors", "scales", "router", "lora") and not self.losses.hears:
            return 0.0
        if group in ("context", "gates") and not self.attends:
            return 0.0
        if group == "llm_lora" and not (
            self.losses.llm or self.losses.text or self.losses.answer or self.losses.distill
        ):
            return 0.0
        rate: float | None = getattr(self.lr, group)
        context = self.lr.projection / 3 if self.lr.context is None else self.lr.context
        defaults = {"scales": self.lr.vectors, "context": context, "gates": context}
        return defaults.get(group, self.lr.projection) if rate is None else rate

    @property
    def needs_own_frames(self) -> bool:
        """Whether it trains audio tokens in a way that those of a cascade, which hold words already, do not allow."""
        losses = self.losses
        return bool(self.probe or self.regress or losses.ctc or losses.embedding or losses.answer or losses.distill)

    @property
    def attends(self) -> bool:
        return self.context is not None and self.context.through == "attention"

    def moves_encoder(self, shape: Architecture) -> bool:
        steers = any(map(self.rate, ("vectors", "scales", "router")))
        return bool((shape.experts and steers) or (shape.lora and self.rate("lora")))

    @model_validator(mode="after")
    def _has_a_loss(self) -> Self:
        if not self.losses.skills and not self.losses.text:
            raise ValueError("give a weight to at least one loss that teaches words or answers")
        if (self.context or self.losses.consistency) and not (self.context and (self.losses.llm or self.losses.text)):
            raise ValueError("context is read by the losses llm and text, and the loss consistency needs context")
        return self


class Run(Settings):
    """How a run is carried out. These may change when it is resumed."""

    workers: int = Field(default=0, ge=0)  # processes that decode and augment audio
    accumulate: int = Field(default=1, ge=1)  # passes that a rank splits its share of a batch into
    checkpointing: bool = False  # of gradients: recompute activations instead of keeping them
    engine: Literal["ddp", "zero2"] = "zero2" if os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true" else "ddp"
    trackers: list[str] = []
    validate_every: int = Field(default=500, ge=1)  # steps
    save_every: int = Field(default=50, ge=1)  # steps
    score_validations: bool = False  # also decode the validation clips each time, for error rates by language
    evidence: Evidence | None = None  # that `joint` is to use; by default validation decides
    snapshots: bool = False  # keep the model of each validation
    cache: str | None = None  # the teachers' outputs; by default in the output folder


class Recipe(Settings):
    model: Architecture
    start: str | None = None  # a model whose weights are the first, and whose settings fill in `model`
    data: Data = Data()
    augment: Augment = Augment()
    stages: dict[str, Stage] = Field(min_length=1)
    centre_router: bool = True  # see training/centring.py; the paper does not
    language_probe: int = Field(default=0, ge=0)  # clips of each language to fit it on; see training/languages.py
    sound_probe: int = later_key(0, ge=0)  # times that each sound is heard, to fit it on; see training/sounds.py
    fit_keywords: bool = later_key(False)  # their weight too, which takes another search of the validation clips
    fallback_recipe: str | None = later_key(None)  # used instead, if most rows are in languages that the encoder lacks
    decode: Decode | None = later_key(None)  # the model's default; without it, validation chooses
    token_scale: float = Field(default=1.0, gt=0)  # of a new projection's audio tokens, in embeddings
    never_worse: bool = False  # than the start, on the validation clips; else the start is handed back
    seed: int = Field(default=0, ge=0)
    run: Run = Run()

    @model_validator(mode="after")
    def _has_what_its_losses_need(self) -> Self:
        for name, stage in self.active_stages.items():
            if stage.attends and not self.model.attention:
                raise ValueError(f"stages.{name}.context goes through attention, so give model.attention")
            if (stage.losses.through_llm or stage.losses.text) and self.model.llm is None:
                raise ValueError(f"stages.{name} trains through the LLM, so give model.llm")
            if stage.losses.distill and not self.data.questions:
                raise ValueError(f"stages.{name}.losses.distill needs data.questions")
            if stage.probe and not (self.model.rank and stage.losses.through_llm):
                raise ValueError(f"stages.{name}.probe needs model.rank and a loss through the LLM")
            if stage.regress and not stage.losses.through_llm:
                raise ValueError(f"stages.{name}.regress needs a loss through the LLM")
            if stage.keep_frames and (
                stage.moves_encoder(self.model) or stage.losses.through_decoder or not stage.losses.through_llm
            ):
                raise ValueError(f"stages.{name}.keep_frames needs a frozen encoder, and losses through the LLM alone")
            if stage.needs_own_frames and self.model.is_cascade:
                raise ValueError(
                    f"stages.{name}: aligned audio tokens train with the loss llm alone, from no closed form"
                )
            shifts = stage.rate("bias") or (self.model.audio_tokens != "pooled" and stage.rate("cue"))
            projects = shifts or stage.rate("projection") or (self.model.rank and stage.rate("reduction"))
            in_llm = stage.rate("context") or stage.rate("gates") or (self.model.llm_lora and stage.rate("llm_lora"))
            if not stage.moves_encoder(self.model) and not projects and not in_llm:
                raise ValueError(f"stages.{name} has no weights to train: its losses reach none with a rate")
        return self

    @property
    def through_llm(self) -> bool:
        return any(stage.losses.through_llm for stage in self.active_stages.values())

    @property
    def active_stages(self) -> dict[str, Stage]:
        return {name: stage for name, stage in self.stages.items() if stage.steps != 0}
