"""To the models that tell them apart, a tone is German and a hiss is Thai."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny import build, encode, first_passes, hiss, sound, write_lines

import steermoe
from steermoe.decoding.identification import identify
from steermoe.decoding.languages import choose_languages
from steermoe.decoding.neighbours import InContext
from steermoe.decoding.turns import Turn
from steermoe.models.llm.context import Context
from steermoe.store import LANGUAGES, find_model

PAUSE = np.zeros(3200, np.float32)


def tone(seconds, seed=0):
    return sound(seconds, 0) + hiss(seconds, seed) / 10


def scores(core, **chances):
    return {code: float(np.log(chances.get(code, 1e-6))) for code in core.identifier.classes}


def chosen(core, own, company=(), allowed=()):
    core.identifier.switch_cost.fill_(2)
    ((found,),) = identify(core, [Turn("a", sound(1), allowed)])
    context = Context(tuple(replace(found, scores=scores(core, **{code: 1})).as_neighbour() for code in company))
    return choose_languages(core, [InContext(replace(found, scores=scores(core, **own)), context)])[0].language


@pytest.mark.parametrize(
    ("english", "company", "wanted"),
    [
        (0.7, ["de", "de", "de"], "de"),
        (0.7, ["de", "en"], "en"),
        (0.7, ["th"], "en"),
        (0.7, [], "en"),
        (0.999, ["de"] * 6, "en"),
    ],
)
def test_neighbours_settle_an_unsure_turn_and_not_a_sure_one(core, english, company, wanted):
    assert chosen(core, {"en": english, "de": 1 - english}, company) == wanted


@pytest.mark.parametrize(("allowed", "wanted"), [(("th",), "th"), (("zh", "de"), "de"), (("zh", "th"), "zh")])
def test_a_given_set_of_languages_is_obeyed_whatever_the_turn_and_its_neighbours_say(core, allowed, wanted):
    assert chosen(core, {"en": 0.99, "de": 0.009, "zh": 0.001}, ["en"] * 3, allowed) == wanted


@pytest.mark.parametrize(
    ("context", "wanted"), [("none", ["th", "de", "th"]), ("past", ["th", "de", "de"]), ("both", ["de"] * 3)]
)
def test_a_session_searches_a_turn_in_the_language_that_its_neighbours_settle(core, monkeypatch, context, wanted):
    unsure = torch.tensor([*scores(core, th=0.6, de=0.4).values()])
    monkeypatch.setattr(core.identifier, "forward", lambda frames, *_: unsure.expand(len(frames), -1))
    turns = [Turn("", sound(0.5), languages, session="s") for languages in [(), ("de",), ()]]
    found = first_passes(core, turns, context=context)
    assert [first.language for first in found] == wanted
    (told,) = first_passes(core, [replace(turns[2], languages=(wanted[2],))])
    assert found[2].nbest.best.text == told.nbest.best.text


@pytest.fixture(scope="module")
def teach(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("languages"), []
    for index in range(48):
        make, language = [(tone, "de"), (hiss, "th")][index % 2]
        (folder / f"{index}.wav").write_bytes(encode(make(1.5 + index / 24, index)))
        rows.append({"audio": f"{index}.wav", "text": "Words.", "language": language})
    manifest = write_lines(folder / "two.jsonl", rows)
    (folder / "recipe.yaml").write_text("data: {holdout: 0}\nstages: {only: {losses: {head: 1}, steps: 1}}")

    def train(name, *overrides):
        options = {"output": folder / name, "overrides": overrides, "device": "cpu", "dtype": "float32"}
        return steermoe.train(folder / "recipe.yaml", manifest, **options).folder

    return train


@pytest.fixture(scope="module")
def trained(teach, whisper, llm):
    return teach("whisper", f"model.encoder={whisper}", f"model.llm={llm}", "language_probe=24")


@pytest.fixture(scope="module")
def listener(trained):
    return steermoe.load(trained, dtype="float32").core


def test_training_fits_an_identifier_that_is_saved_and_loaded(listener):
    assert listener.config.languages == ("de", "th")
    found = first_passes(listener, [Turn("", make(2, 99)) for make in (tone, hiss)], beam=1)
    assert [first.language for first in found] == ["de", "th"]


def test_the_identifier_lasts_until_the_steering_moves(teach, trained):
    still = teach("still", f"start={trained}", "stages.only={losses: {llm: 1}, lr: {vectors: 0, router: 0}, steps: 1}")
    assert (still / LANGUAGES).read_bytes() == (trained / LANGUAGES).read_bytes()
    assert find_model(teach("moved", f"start={trained}"))[0].languages == ()


def test_rows_in_a_foreign_language_teach_a_transducer_to_hand_such_turns_over(teach, encoders, trained):
    shape = [f"model.encoder={encoders['tdt']}", "model.language_layer=1", f"model.fallback={trained}"]
    core = steermoe.load(teach("european", *shape, "language_probe=24"), dtype="float32").core
    (native,) = first_passes(core, [Turn("", tone(2, 99))], beam=1)
    assert (native.language, native.model) == ("de", core) and "_fallback" not in vars(core)
    (foreign,) = first_passes(core, [Turn("", hiss(2, 99))], beam=1)
    assert (foreign.language, foreign.model) == ("th", core.fallback)


@pytest.fixture
def keen(core, monkeypatch):
    """Its decoder judges a stretch by how much of it is tone and how much hiss, which a random one cannot."""
    original = core.encoder.lower

    def lower(clips, **how):
        encoded = original(clips, **how)
        for hidden, clip, frames in zip(encoded.hidden, clips, encoded.frames, strict=True):
            power = np.square(np.resize(clip, (frames, 320))).mean(1)
            hidden[:frames, 0] = torch.tensor(np.sign(power - 0.025) * (power > 0))
        return encoded

    def language_logprobs(encoded, stretches):
        tonal = (stretches * encoded.hidden[:, None, :, 0]).sum(-1) / stretches.sum(-1).clamp(min=1)
        signs = torch.tensor([{"de": 1, "th": -1}.get(code, 0) for code in core.decoder.languages])
        return (5 * tonal[..., None] * signs - 9 * (signs == 0)).log_softmax(-1)

    monkeypatch.setattr(core.encoder, "lower", lower)
    monkeypatch.setattr(core.decoder, "language_logprobs", language_logprobs)
    return core


def with_pauses(*parts):
    return np.concatenate([samples for part in parts for samples in (PAUSE, part)][1:])


@pytest.mark.parametrize(
    ("parts", "starts", "languages"),
    [
        ([tone(2), hiss(4)], [0, 2.1], ["de", "th"]),
        ([hiss(2), hiss(2), tone(2.5)], [0, 4.3], ["th", "de"]),
        ([tone(2), hiss(4), tone(2)], [0, 2.1, 6.3], ["de", "th", "de"]),
    ],
    ids=["one pause", "an earlier pause", "there and back"],
)
def test_a_turn_is_cut_at_the_quiet_moment_where_its_language_changes(keen, parts, starts, languages):
    turn = Turn("a", with_pauses(*parts), start=10)
    found = first_passes(keen, [turn], beam=1, decode="draft")
    assert [first.language for first in found] == languages
    assert [first.turn.start - 10 for first in found] == pytest.approx(starts, abs=0.1)
    np.testing.assert_array_equal(np.concatenate([first.turn.samples for first in found]), turn.samples)


@pytest.mark.parametrize(
    ("parts", "languages"), [((tone, tone), ()), ((hiss, hiss), ()), ((tone, hiss), ("de",))], ids=["de", "th", "told"]
)
def test_a_turn_in_one_language_is_not_cut(keen, parts, languages):
    turn = Turn("a", with_pauses(*(make(3) for make in parts)), languages)
    assert [*map(len, identify(keen, [turn]))] == [1]


@pytest.mark.parametrize(("allowed", "wanted"), [(("ru",), "ru"), (("en", "ru"), None), ((), None)])
def test_a_stock_transducer_names_a_language_only_if_it_is_given_one(encoders, allowed, wanted):
    (found,) = first_passes(build(encoders["tdt"], None), [Turn("", sound(1), allowed)], decode="draft")
    assert found.language == wanted
