import json
from dataclasses import replace

import pytest
import torch
from tiny import encode, sound, weights, write_lines

import steermoe
from steermoe.decoding.neighbours import Placed
from steermoe.decoding.pipeline import first_pass, second_pass, segments
from steermoe.decoding.turns import Turn
from steermoe.models.language_id import LanguageProbe, among
from steermoe.models.llm.context import Context, Neighbour
from steermoe.options import DecodeOptions
from steermoe.store import CONFIG
from steermoe.training import languages

OPTIONS = DecodeOptions("joint", context="both")


@pytest.mark.parametrize(
    ("head", "wanted"),
    [([0.6, 0.3, 0.05, 0.05], 1), ([0.95, 0.03, 0.01, 0.01], 0), ([1e-9, 1e-9, 1e-9, 0.8], 3)],
    ids=["the head is unsure", "it is sure", "it hears none of the probe's"],
)
def test_the_probe_settles_only_what_the_head_leaves_open(head, wanted):
    torch.manual_seed(0)
    means, probe = torch.randn(3, 32), LanguageProbe(3, 32)
    probe.fit([mean + torch.randn(40, 32) for mean in means])
    revised = probe(means[1:2], torch.tensor([head]).log(), [0, 1, 2])
    assert revised.argmax() == wanted


def test_the_probe_hands_no_language_the_share_of_one_that_was_ruled_out():
    torch.manual_seed(0)
    means, probe = torch.randn(2, 32), LanguageProbe(2, 32)
    probe.fit([mean + torch.randn(40, 32) for mean in means])
    head = torch.tensor([0.6, 0.001, 0.399]).log().expand(2, 1, 3)
    logprobs = among(head, ["en", "de", "nl"], [("nl", "de"), ("nl",)])[:, 0]
    assert probe(means[[1, 1]], logprobs, [0, 1]).argmax(1).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("own", "company", "wanted"),
    [
        ({"en": 0.7, "de": 0.3}, ["de", "de", "de"], "de"),
        ({"en": 0.7, "de": 0.3}, ["de", "en"], "en"),
        ({"en": 0.7, "de": 0.3}, ["th"], "en"),
        ({"en": 0.7, "de": 0.3}, [], "en"),
        ({"en": 0.9, "de": 0.1}, ["de", "de", "de"], "en"),
    ],
)
def test_an_unsure_turn_takes_its_neighbours_language(network, own, company, wanted):
    english, other = (first_pass(network, [Turn("a", sound(1), (code,))], OPTIONS)[0][0] for code in ("en", wanted))
    context = Context(tuple(Neighbour("said before", languages={code: 1.0}) for code in company))
    placed = [Placed(replace(english, languages=own), context)]
    (ballot,) = second_pass(network, placed, OPTIONS)
    assert ballot.beam[0] == other.beam[0]
    assert segments(network, placed, [ballot], OPTIONS)[0].language == wanted


def test_training_fits_a_probe_that_lasts_until_the_steering_moves(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(languages, "FEWEST", 3)
    rows = []
    for index in range(12):
        (tmp_path / f"{index}.wav").write_bytes(encode(sound(0.5 + index / 50, index % 2)))
        rows.append({"audio": f"{index}.wav", "text": "Words.", "language": ["de", "th"][index % 2]})
    manifest = write_lines(tmp_path / "two.jsonl", rows)

    def train(name, *overrides):
        overrides = ["stages.read.losses={llm: 1}", "stages.read.lr={vectors: 0, router: 0}", *overrides]
        return steermoe.train(recipe, manifest, output=tmp_path / name, overrides=overrides, dtype="float32")

    def known(trained):
        return json.loads((trained.folder / CONFIG).read_bytes())["languages"]

    first = train("first", "language_probe=5")
    model = steermoe.load(first.folder, dtype="float32")
    assert known(first) == ["de", "th"]
    heard = first_pass(model.network, [Turn("a", sound(0.6, seed), ("de", "th")) for seed in (0, 1)], OPTIONS)
    assert [parts[0].language for parts in heard] == ["de", "th"]
    still = train("still", f"start={first.folder}", "stages.steer.steps=0")
    assert torch.equal(weights(still)["language.directions"], weights(first)["language.directions"])
    assert known(train("moved", f"start={first.folder}")) == []
