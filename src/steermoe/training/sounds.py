"""Fitting the sound classifier in closed form: ridge regression, with its threshold from held-out scores."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from steermoe.errors import SteerMoEError
from steermoe.models.model import SteerMoE
from steermoe.models.sound_id import UNKNOWN, SoundClassifier, sound_features
from steermoe.progress import track
from steermoe.training.corpus import Clip
from steermoe.training.examples import Plan, Planner, Renderer
from steermoe.training.recipe import Augment, Recipe

FOLDS = 6
RIDGES = (0.03, 0.1, 0.3)  # cross-validation chooses
FALSE_UNKNOWNS = 0.02  # the share of rightly named clips that the threshold may take for unknown

log = logging.getLogger(__name__)


def _plans(model: SteerMoE, clips: Sequence[Clip], recipe: Recipe) -> Iterator[tuple[Augment, Plan]]:
    """Each clip as it is, and then with the recipe's changes."""
    changed = recipe.augment.model_copy(update={"join": 0.0, "silence": 0.0})
    for index, changes in enumerate([Augment(), *[changed] * (recipe.sound_probe - 1)]):
        batches = Planner(model, clips, changes, 0).epoch([recipe.seed, index], 1)
        yield from ((changes, plan) for batch in batches for plan in batch)


def _ridge(features: Tensor, targets: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """The weight and the bias. There are far fewer examples than features, so it is solved in its dual form."""
    centred, mean = features - features.mean(0), targets.mean(0)
    gram = (centred @ centred.T).double() + ridge * torch.eye(len(features))
    weight = torch.linalg.solve(gram, (targets - mean).double()).float().T @ centred
    return weight.contiguous(), mean - weight @ features.mean(0)


def fit_classifier(classifier: SoundClassifier, features: Tensor, labels: Tensor, folds: Tensor, clean: Tensor) -> None:
    """`labels` are -1 for unknown sounds. Held-out scores count only for the `clean` examples."""
    classifier.centre, classifier.spread = features.mean(0), features.std(0) + 1e-5
    features, targets = classifier.standardised(features), labels[:, None] == torch.arange(len(classifier.names))

    def held_out(ridge: float) -> Tensor:
        scores = torch.zeros(targets.shape)
        for fold in folds.unique():
            weight, bias = _ridge(features[folds != fold], targets[folds != fold].float(), ridge)
            scores[folds == fold] = features[folds == fold] @ weight.T + bias
        return scores[clean]

    trials = {ridge: held_out(ridge) for ridge in RIDGES}
    ridge = min(RIDGES, key=lambda own: float((trials[own] - targets[clean].float()).square().sum()))
    classifier.weight, classifier.bias = _ridge(features, targets.float(), ridge)
    (scores, found), said = trials[ridge].max(1), labels[clean]
    if (found == said).any():
        classifier.threshold = scores[found == said].quantile(FALSE_UNKNOWNS)
    right = found.where(scores > classifier.threshold, -1) == said
    counts = (int(count) for kind in (said >= 0, said < 0) for count in (right[kind].sum(), kind.sum()))
    log.info("in cross-validation, %d of %d sounds are named right, and %d of %d unknown ones get no name", *counts)


@torch.no_grad()
def fit_sounds(model: SteerMoE, clips: Sequence[Clip], recipe: Recipe) -> None:
    """On the clips that have an answer and no text. The answer is the sound's name."""
    clips = sorted(
        (replace(c, text="") for c in clips if c.row.answer and not c.text), key=lambda c: c.row.answer or ""
    )
    answers = [clip.row.answer or "" for clip in clips]
    names = sorted(set(answers) - {UNKNOWN})
    if len(names) < 2 or len(clips) < FOLDS * len(names):
        raise SteerMoEError(
            f"sound_probe needs two or more sounds, with {FOLDS} rows each that have an answer and no text"
        )
    # A sound's rows go to the folds in runs, since a manifest has the cuts of one recording side by side.
    folds = {id(c): FOLDS * (i - answers.index(answers[i])) // answers.count(answers[i]) for i, c in enumerate(clips)}
    plans, features, examples = list(_plans(model, clips, recipe)), [], []
    for index, (changes, plan) in enumerate(track(plans, "Hearing sounds", len(plans))):
        for example in Renderer(changes, recipe.data, model.encoder.window)([plan]):
            features.append(sound_features(model.encoder.stock_layers(example.samples)).cpu())
            answer = plan.clips[0].row.answer
            label = names.index(answer) if answer in names else -1
            examples.append((label, folds[id(plan.clips[0])], index < len(clips)))
    classifier = SoundClassifier(names, len(model.encoder.layers), model.encoder.width)
    labels, own_folds, clean = torch.tensor(examples).T
    fit_classifier(classifier, torch.stack(features), labels, own_folds, clean.bool())
    model.sounds = classifier.to(model.placement.device)
    model.config = model.config.model_copy(update={"sounds": tuple(names)})
