"""The network before training: new, or with the weights of the model that the recipe starts from."""

import torch

from steermoe.errors import SteerMoEError
from steermoe.model.config import Architecture, ModelConfig, Skill
from steermoe.model.hub import pinned
from steermoe.model.network import Network
from steermoe.model.placement import Placement
from steermoe.store import find_model, load_tensors, read_tensors
from steermoe.training.recipe import Recipe

STEERING_KEYS = ("encoder", "experts", "lora")
PROJECTION_KEYS = ("llm", "pool", "pooling", "rank")


def build_network(recipe: Recipe, placement: Placement) -> Network:
    """Its config lists what it will be able to do after training."""
    shape = _pinned(recipe.model)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        network = Network(ModelConfig(architecture=shape), placement)
    skills = _inherit(network, recipe.start) if recipe.start else set()
    stages = recipe.active_stages.values()
    if network.encoder.head is None and any("draft" in stage.losses.skills for stage in stages):
        raise SteerMoEError(f"{shape.encoder.id}: has no head, so use only the losses llm, answer and distill")
    if skills <= {"draft"} and recipe.through_llm:
        network.scale_projection(recipe.token_scale)
    for stage in stages:
        if stage.lr.moves_encoder(shape):
            # Steering moves the features under both readers: only one that is trained along keeps working.
            skills &= {"write", "answer"} if stage.losses.through_llm else set()
        skills |= stage.losses.skills
    network.config = ModelConfig(architecture=shape, skills=tuple(sorted(skills)))
    if recipe.run.checkpointing:
        network.recompute_activations(llm=recipe.through_llm)
    return network


def _pinned(shape: Architecture) -> Architecture:
    return shape.model_copy(update={"encoder": pinned(shape.encoder), "llm": shape.llm and pinned(shape.llm)})


def _inherit(network: Network, start: str) -> set[Skill]:
    """Take the steering of `start`, and its projection if that still fits. Returns the skills that come along."""
    config, weights = find_model(start)
    ours, theirs = network.config.architecture, _pinned(config.architecture)
    differing = {key for key, value in ours if value != getattr(theirs, key)}
    if conflicts := [key for key in (STEERING_KEYS if weights else ["encoder"]) if key in differing]:
        raise SteerMoEError(
            f"{start}: it and the recipe differ in {', '.join(conflicts)}; set start=null to begin anew"
        )
    if weights is None:
        return set()
    tensors, skills = read_tensors(weights), set(config.skills)
    if differing & set(PROJECTION_KEYS):
        new = {name: tensor for name, tensor in network.aligner.state_dict().items() if name.startswith("projection")}
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("projection")} | new
        skills &= {"draft"}
    load_tensors(network, tensors, weights)
    return skills
