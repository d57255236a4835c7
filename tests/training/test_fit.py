from steermoe.decoding.rescoring import Ballot
from steermoe.evaluation.parts import Reading, _Read
from steermoe.manifest import Row
from steermoe.models.search import Hypothesis
from steermoe.training.fit import fit_weight
from steermoe.transcripts.results import Segment

BEAM = [Hypothesis("sea", -1.0, 2), Hypothesis("see", -2.0, 2)]
READINGS = {"x": Reading(None, [_Read(Segment(0, 1, "sea", "en"), {"text": Ballot(BEAM, [-10.0, -5.0])}, "")])}


def test_an_llm_that_helps_gets_weight():
    assert fit_weight([Row(audio="x", text="see")], READINGS, "text") > 0.2


def test_an_llm_that_does_not_help_gets_none():
    assert fit_weight([Row(audio="x", text="sea")], READINGS, "text") == 0
    assert fit_weight([Row(audio="x", text="neither")], READINGS, "text") == 0
