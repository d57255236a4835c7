"""Choosing the encoder by the language of the data."""

import logging
from collections.abc import Callable

from steermoe.audio.reading import SAMPLE_RATE, open_audio
from steermoe.decoding.segments import Decoded
from steermoe.decoding.turns import Turn
from steermoe.errors import SteerMoEError
from steermoe.manifest import Row, StrPath, read_manifest
from steermoe.models.model import SteerMoE
from steermoe.options import DecodeOptions
from steermoe.runtime.placement import Placement
from steermoe.session import decode
from steermoe.store import find_model, load_model
from steermoe.text.languages import parse_languages
from steermoe.training.recipe import Recipe

SAMPLED_ROWS = 24

log = logging.getLogger(__name__)


def choose_recipe(name: StrPath, read: Callable[[StrPath], Recipe], placement: Placement) -> Recipe:
    """The recipe `name`; or its `fallback_recipe`, if that suits its start or most of its data better."""
    recipe = read(name)
    if recipe.fallback_recipe is None:
        return recipe
    if not recipe.model.language_layer or not recipe.start:  # another start or encoder was asked for
        return read(recipe.fallback_recipe)
    if not find_model(recipe.start)[0].architecture.fallback:
        return recipe
    rows = [row for path in recipe.data.train for row in read_manifest(path, recipe.data.encoding) if not row.answer]
    if not _mostly_foreign(recipe.start, rows[:: 1 + len(rows) // SAMPLED_ROWS], placement):
        return recipe
    log.info("%s lacks the language of most of this data, so the recipe is %s", recipe.start, recipe.fallback_recipe)
    return read(recipe.fallback_recipe)


def _mostly_foreign(start: str, rows: list[Row], placement: Placement) -> bool:
    """By the rows' languages; or, where they name none, by listening to the start of each."""
    named = [codes[0] for row in rows if (codes := parse_languages(row.language, None))]
    model = load_model(start, Placement.without_weights() if named else placement)
    if not named and placement.device.type != "meta":
        turns = [turn for row in rows if (turn := _opening(model, row))]
        events = (event for some in decode(model, turns, DecodeOptions("draft", beam=1)) for event in some)
        named = [event.segment.language for event in events if isinstance(event, Decoded) and event.segment.language]
    return 2 * sum(code not in model.decoder.languages for code in named) > len(named)


def _opening(model: SteerMoE, row: Row) -> Turn | None:
    try:
        with open_audio(row.audio, row.span) as sound:
            return Turn(row.id, next(iter(sound.mono()))[: int(model.encoder.window * SAMPLE_RATE)])
    except SteerMoEError:  # the check of every row, which follows, names it
        return None
