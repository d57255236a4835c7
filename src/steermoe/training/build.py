"""The model before training: new, or with the weights of the model that the recipe starts from."""

from itertools import cycle, islice
from pathlib import Path

import torch

from steermoe.errors import SteerMoEError
from steermoe.models.config import Architecture, ModelConfig, Rescorer, Skill, Weights
from steermoe.models.hub import pinned
from steermoe.models.model import SteerMoE
from steermoe.runtime.placement import Placement
from steermoe.store import (
    find_model,
    load_identifier,
    load_model,
    load_sounds,
    load_tensors,
    read_tensors,
    stock_config,
)
from steermoe.training.checkpoint import Tensors
from steermoe.training.recipe import Recipe

STEERING_KEYS = ("encoder", "experts", "lora", "language_layer")
PROJECTION_KEYS = ("llm", "audio_tokens", "cue", "pool", "pooling", "rank")
FIRST_CUE = "\n\nRepeat the text above exactly."


def build_model(recipe: Recipe, placement: Placement) -> SteerMoE:
    """Its config lists what it will be able to do after training. On the meta device it gets no weights."""
    shape = _pinned(recipe.model)
    inherited = _inherited(recipe, shape)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        model = SteerMoE(_trained(recipe, inherited), placement, load_model)
    if not model.has_decoder and any("draft" in stage.losses.skills for stage in recipe.active_stages.values()):
        raise SteerMoEError(f"{shape.encoder.id}: has no decoder, so use only the losses llm, answer and distill")
    if not recipe.active_stages and not inherited.skills:
        raise SteerMoEError("every stage has 0 steps and there is no trained `start`, so the model would hear nothing")
    if recipe.never_worse and not model.config.modes:
        raise SteerMoEError("never_worse compares transcripts, and these losses teach none; set never_worse=false")
    if placement.device.type == "meta":
        return model
    if recipe.through_llm and not inherited.llm_hears:
        _scale_projection(model, recipe.token_scale)
    if weights := start_weights(recipe):
        theirs = read_tensors(weights)
        tensors = _part(theirs, "steering") | _part(theirs, "lora")
        for part in ("projection", "cue"):
            tensors |= _part(theirs if inherited.llm_hears else model.aligner.state_dict(), part)
        tensors |= _in_llm(recipe, shape, theirs, model.aligner.state_dict())
        if model.aligner.kept is not None:
            tensors |= _part(theirs, "kept") or _part(theirs, "steering", renamed="kept")
        load_tensors(model.aligner, tensors, weights)
        load_identifier(model, weights)
        load_sounds(model, weights)
    if recipe.run.checkpointing:
        model.recompute_activations(llm=recipe.through_llm or bool(shape.attention or shape.llm_lora))
    return model


def _scale_projection(model: SteerMoE, token_scale: float) -> None:
    """Make a new projection's audio tokens at most `token_scale` times as large as the LLM's embeddings.

    Aligned tokens begin as the first pass's text, and a cue as the words that ask for a copy.
    """
    assert model.aligner.projection is not None
    scale = 0.0 if model.config.architecture.is_cascade else token_scale * model.llm.embeddings.std().item()
    if (cue := model.aligner.cue) is not None:
        words = islice(cycle(model.llm.chat.tokens(FIRST_CUE)), len(cue))
        cue.data.copy_(model.llm.embeddings[list(words)])
    for parameter in model.aligner.projection[-1].parameters():
        parameter.data *= scale


def _in_llm(recipe: Recipe, shape: Architecture, theirs: Tensors, new: Tensors) -> Tensors:
    """The start's context modules and LoRA where they fit; else new ones, which change nothing until they train."""
    start = _pinned(find_model(recipe.start or "")[0].architecture)
    tensors: Tensors = {}
    for part in ("attention", "llm_lora"):
        tensors |= _part(
            theirs if (start.llm, getattr(start, part)) == (shape.llm, getattr(shape, part)) else new, part
        )
    return tensors


def start_weights(recipe: Recipe) -> Path | None:
    return find_model(recipe.start)[1] if recipe.start else None


def only_adds_ears(recipe: Recipe, shape: Architecture) -> bool:
    """Whether it trains audio tokens alone, so that the draft and the LLM's reading of text are still the start's."""
    stages = recipe.active_stages.values()
    if not stages or not start_weights(recipe) or shape.attention or shape.llm_lora:
        return False
    theirs = _pinned(find_model(recipe.start or "")[0].architecture)
    same = all(getattr(theirs, key) == getattr(shape, key) for key in ("llm", "tail", "window", "instruction"))
    return same and not any(stage.moves_encoder(shape) for stage in stages)


def load_baseline(recipe: Recipe, placement: Placement) -> SteerMoE:
    """The model that training has to improve on: the start, or else the stock encoder."""
    if recipe.start and start_weights(recipe):
        return load_model(recipe.start, placement)
    return SteerMoE(stock_config(pinned(recipe.model.encoder)), placement, load_model)


def _pinned(shape: Architecture) -> Architecture:
    return shape.model_copy(update={"encoder": pinned(shape.encoder), "llm": shape.llm and pinned(shape.llm)})


def _part(tensors: Tensors, part: str, renamed: str | None = None) -> Tensors:
    return {name.replace(part, renamed or part, 1): tensor for name, tensor in tensors.items() if name.startswith(part)}


def _inherited(recipe: Recipe, shape: Architecture) -> ModelConfig:
    """What `shape` can do with the start's weights: its steering, and its projection if that still fits."""
    if recipe.start is None:
        return ModelConfig(architecture=shape)
    config, weights = find_model(recipe.start)
    theirs = _pinned(config.architecture)
    differing = {key for key, value in shape if value != getattr(theirs, key)}
    if conflicts := ", ".join(key for key in (STEERING_KEYS if weights else ["encoder"]) if key in differing):
        raise SteerMoEError(
            f"{recipe.start}: it and the recipe differ in {conflicts}; to begin anew, give model.encoder and no start"
        )
    if weights is None:
        return ModelConfig(architecture=shape)
    skills = set(config.skills) & {"draft"} if differing & set(PROJECTION_KEYS) else set(config.skills)
    skills -= {"context"} if "attention" in differing else set()
    text = Weights(keywords=config.rescorer.text.keywords) if "llm" in differing else config.rescorer.text
    audio = text if differing or recipe.active_stages else config.rescorer.audio
    rescorer = Rescorer(text=text, audio=audio, margin=config.rescorer.margin)
    languages = () if differing & {"tail", "window"} else config.languages
    tail = theirs.tail if config.kept_tail is None else config.kept_tail
    return ModelConfig(
        architecture=shape,
        skills=tuple(skills),
        rescorer=rescorer,
        languages=languages,
        sounds=config.sounds,
        kept_tail=tail,
        error_rates={} if differing or recipe.active_stages else config.error_rates,
    )


def _trained(recipe: Recipe, inherited: ModelConfig) -> ModelConfig:
    shape, languages = inherited.architecture, inherited.languages
    skills: set[Skill] = set(inherited.skills)
    for stage in recipe.active_stages.values():
        if stage.probe or stage.regress:
            skills &= {"draft"}
        if stage.moves_encoder(shape):
            # Steering moves the features under both readers: only one that is trained along keeps working.
            skills &= {"write", "answer", "context"} if stage.losses.through_llm else set()
            languages = languages if shape.language_layer else ()  # the identifier reads stock layers there
        skills |= stage.losses.skills
        if stage.context and stage.losses.llm and stage.attends == bool(shape.attention):
            skills.add("context")
    # Questions are worth a second pass through the encoder, so for them the start's steering is kept.
    keeps = "answer" in inherited.skills and not recipe.through_llm and not shape.lora
    keeps = keeps and bool(recipe.active_stages) and not shape.language_layer
    config = ModelConfig(
        architecture=shape,
        skills=tuple(sorted(skills | {"answer"} if keeps else skills)),
        context="both",
        rescorer=inherited.rescorer,
        languages=languages,
        # Audio tokens that are trained for questions take the classifier's place.
        sounds=() if any("answer" in own.losses.skills for own in recipe.active_stages.values()) else inherited.sounds,
        kept_tail=inherited.kept_tail if keeps else None,
        error_rates=inherited.error_rates,
    )
    if recipe.decode and recipe.decode not in config.modes:
        raise SteerMoEError(f"decode: these stages do not train the model for {recipe.decode}")
    return config.model_copy(update={"decode": recipe.decode or next(iter(config.modes), config.decode)})
