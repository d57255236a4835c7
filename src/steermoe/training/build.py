"""The network before training: new, or with the weights of the model that the recipe starts from."""

from pathlib import Path

import torch

from steermoe.errors import SteerMoEError
from steermoe.models.config import Architecture, Joint, ModelConfig, Skill
from steermoe.models.hub import pinned
from steermoe.models.network import Network
from steermoe.runtime.placement import Placement
from steermoe.store import find_model, load_network, load_tensors, read_tensors, stock_config
from steermoe.training.checkpoint import Tensors
from steermoe.training.recipe import Recipe

STEERING_KEYS = ("encoder", "experts", "lora")
PROJECTION_KEYS = ("llm", "pool", "pooling", "rank")


def build_network(recipe: Recipe, placement: Placement) -> Network:
    """Its config lists what it will be able to do after training. On the meta device it gets no weights."""
    shape = _pinned(recipe.model)
    inherited = _inherited(recipe, shape)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        network = Network(_trained(recipe, inherited), placement)
    if network.encoder.head is None and any("draft" in stage.losses.skills for stage in recipe.active_stages.values()):
        raise SteerMoEError(f"{shape.encoder.id}: has no head, so use only the losses llm, answer and distill")
    if recipe.never_worse and not network.config.modes:
        raise SteerMoEError("never_worse compares transcripts, and these losses teach none; set never_worse=false")
    if placement.device.type == "meta":
        return network
    if recipe.through_llm and not inherited.llm_hears:
        network.scale_projection(recipe.token_scale)
    if weights := start_weights(recipe):
        theirs = read_tensors(weights)
        tensors = _part(theirs, "steering") | _part(theirs, "lora")
        tensors |= _part(theirs if inherited.llm_hears else network.aligner.state_dict(), "projection")
        tensors |= _in_llm(recipe, shape, theirs, network.aligner.state_dict())
        tensors |= _part(theirs, "language") if network.config.languages else {}
        if network.aligner.kept is not None:
            tensors |= _part(theirs, "kept") or _part(theirs, "steering", renamed="kept")
        load_tensors(network, tensors, weights)
    if recipe.run.checkpointing:
        network.recompute_activations(llm=recipe.through_llm or bool(shape.attention or shape.llm_lora))
    return network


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


def load_baseline(recipe: Recipe, placement: Placement) -> Network:
    """The model that training has to improve on: the start, or else the stock encoder."""
    if recipe.start and start_weights(recipe):
        return load_network(recipe.start, placement)
    return Network(stock_config(pinned(recipe.model.encoder)), placement)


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
    joint = Joint(text=0 if "llm" in differing else config.joint.text)
    languages = () if differing & {"tail", "window"} else config.languages
    tail = theirs.tail if config.kept_tail is None else config.kept_tail
    return ModelConfig(architecture=shape, skills=tuple(skills), joint=joint, languages=languages, kept_tail=tail)


def _trained(recipe: Recipe, inherited: ModelConfig) -> ModelConfig:
    shape, joint, languages = inherited.architecture, inherited.joint, inherited.languages
    skills: set[Skill] = set(inherited.skills)
    for stage in recipe.active_stages.values():
        if stage.probe:
            skills &= {"draft"}
        if stage.moves_encoder(shape):
            # Steering moves the features under both readers: only one that is trained along keeps working.
            skills &= {"write", "answer", "context"} if stage.losses.through_llm else set()
            joint, languages = Joint(), ()
        skills |= stage.losses.skills
        if stage.context and stage.losses.llm and stage.attends == bool(shape.attention):
            skills.add("context")
    # Questions are worth a second pass through the encoder, so for them the start's steering is kept.
    keeps = "answer" in inherited.skills and not recipe.through_llm and not shape.lora
    config = ModelConfig(
        architecture=shape,
        skills=tuple(sorted(skills | {"answer"} if keeps else skills)),
        context="both",
        joint=joint,
        languages=languages,
        kept_tail=inherited.kept_tail if keeps else None,
    )
    return config.model_copy(update={"decode": next(iter(config.modes), config.decode)})
