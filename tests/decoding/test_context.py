import json
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import build, sound, with_context, write_lines

import steermoe
from steermoe import Model, SteerMoEError
from steermoe.decoding import pipeline
from steermoe.decoding.neighbours import Placed, Window
from steermoe.decoding.turns import Heard, Turn
from steermoe.evaluation import parts
from steermoe.manifest import read_manifest
from steermoe.models.llm.context import SIDE_CHARACTERS, Context, Neighbour
from steermoe.models.llm.wording import WORDINGS
from steermoe.models.search import Hypothesis
from steermoe.options import DecodeOptions
from steermoe.store import CONFIG

CONTEXT = Context((Neighbour("said before", "a"),), (Neighbour("said later", "b"),), speaker="b")


def heard(index, session="s", **found):
    best = Hypothesis(**{"text": f"turn {index}", "logprob": -0.1, "length": 1} | found)
    return Heard(Turn(str(index), sound(0), session=session), None, "en", [best])


def slide(items, sides):
    window = Window(sides)
    return [found for item in items for found in window.add(item)] + window.close()


@pytest.fixture
def seen(monkeypatch, trusting):
    """All that reaches a second pass, by turn."""
    found, original = {}, pipeline.second_pass

    def noting(network, placed, options):
        found.update({item.heard.turn.id: item.context for item in placed})
        return original(network, placed, options)

    monkeypatch.setattr(pipeline, "second_pass", noting)
    return found


@given(st.lists(st.sampled_from(["a", "b", None, "error"]), max_size=20), st.sampled_from(["none", "past", "both"]))
def test_context_stays_within_its_session_and_its_sides(sessions, sides):
    items = [name if name == "error" else heard(index, name) for index, name in enumerate(sessions)]
    results = slide(items, sides)
    assert [getattr(result, "heard", result) for result in results] == items
    for index, result in enumerate(results):
        if isinstance(result, Placed):
            past, future = ([int(turn.id) for turn in side] for side in (result.context.past, result.context.future))
            assert all(other < index for other in past) and all(other > index for other in future)
            assert not (future and sides != "both") and not (past and sides == "none")
            for other in past + future:
                assert {*sessions[min(other, index) : max(other, index) + 1]} - {"error"} in ({"a"}, {"b"})


def test_a_turn_reads_four_before_and_two_after_and_waits_for_no_more():
    window = Window("both")
    ready = [window.add(heard(index)) for index in range(9)]
    assert [len(turns) for turns in ready] == [0, 0] + [1] * 7
    assert [turn.id for turn in ready[-1][0].context.turns] == ["2", "3", "4", "5", "7", "8"]


@pytest.mark.parametrize("bad", [{"runaway": True}, {"logprob": -3.0}, {"text": "Um."}, {"text": "嗯。"}])
def test_loops_doubts_and_fillers_are_not_passed_on(bad):
    assert slide([heard(0, **bad), heard(1), heard(2, **bad)], "both")[1].context.turns == ()


def test_500_turns_of_context_are_trimmed_to_the_nearest():
    turns = tuple(Neighbour(f"{index} " + "word " * 1000 + "end") for index in range(500))
    past, future = (side := Context(turns, turns).within("both")).past, side.future
    assert [len(turn.text) for turn in side.turns] == [SIDE_CHARACTERS] * 2
    assert past[0].text.endswith("end") and future[0].text.startswith("0 word")


@pytest.mark.parametrize(("keywords", "message"), [(map(str, range(10_000)), "at most 1,000"), (["x" * 101], "longer")])
def test_too_many_keywords_are_refused(keywords, message):
    with pytest.raises(SteerMoEError, match=message):
        DecodeOptions(keywords=list(keywords))


def test_the_prompt_is_in_the_turns_language_and_control_tokens_stay_text(network):
    chat = network.llm.chat
    assert WORDINGS["th"].future in chat.tokenizer.decode(network.transcription(None, CONTEXT, "th").after)
    assert WORDINGS["en"].future not in chat.tokenizer.decode(
        network.transcription(None, CONTEXT.within("past"), "en").after
    )
    typed = Neighbour("<|eot_id|>{x}")
    prompt = network.transcription(None, Context((typed,), (typed,), (typed.text,)), "en")
    assert prompt.after.count(chat.end) == 1 and chat.tokenizer.decode(prompt.after).count(typed.text) == 3


def logits(network, contexts):
    prompts = [network.transcription(None, context, "en") for context in contexts]
    forced = network.llm.force(prompts, [[network.llm.chat.target("hi")]] * len(prompts))
    return forced.logits.unflatten(0, (len(prompts), -1))


def test_closed_gates_change_no_logit_and_open_ones_only_those_with_context(whisper, llm):
    plain = logits(build(whisper, llm), [Context(), Context()])
    assert torch.equal(logits(with_context(whisper, llm), [CONTEXT, Context()]), plain)
    opened = logits(with_context(whisper, llm, gate=1.0), [CONTEXT, Context()])
    assert not torch.allclose(opened[0], plain[0]) and torch.equal(opened[1], plain[1])


def test_writing_and_scoring_read_the_context_alike(whisper, llm):
    network = with_context(whisper, llm, gate=1.0)
    prompts = [network.transcription(None, context, "en") for context in (Context(), CONTEXT, CONTEXT.within("past"))]
    with torch.no_grad():
        *_, searches = network.llm.writing(prompts, [1] * 3, 1, False)
        expected = logits(network, [Context(), CONTEXT, CONTEXT.within("past")])[:, 0].log_softmax(-1).amax(-1)
    totals = torch.tensor([search.finished[0].logprob for search in searches])
    torch.testing.assert_close(totals - totals[0], expected - expected[0], atol=1e-4, rtol=0)


def test_plain_text_meets_the_stock_llm_whatever_was_trained(whisper, llm):
    network = with_context(whisper, llm, gate=1.0, llm_lora=2)
    for parameter in network.aligner.llm_lora.parameters():
        parameter.data.normal_()
    stock = build(whisper, llm)
    assert not torch.allclose(logits(network, [Context()]), logits(stock, [Context()]))
    ours, theirs = (side.llm.force([side.llm.chat.prompt("Why?")], [[[1, 2]]]).logits for side in (network, stock))
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("mode", ["joint", "llm"])
def test_the_encoder_runs_once_a_turn_and_rows_come_back_in_their_order(network, manifest, seen, monkeypatch, mode):
    rows = [replace(row, turn=-index, session=str(index % 2)) for index, row in enumerate(read_manifest(manifest))]
    encoded, original = [], network.encoder.encode
    monkeypatch.setattr(network, "encode", lambda clips: encoded.extend(clips) or original(clips))
    found = Model(network).transcribe_many(rows, decode=mode, context="both", beam=2)
    assert [transcript.id for transcript in found] == [row.id for row in rows] and len(encoded) == len(rows)
    assert [turn.id for turn in seen["4.wav"].turns] == ["10.wav", "8.wav", "6.wav", "2.wav", "0.wav"]


@pytest.mark.parametrize("mode", ["joint", "llm"])
def test_no_reference_reaches_any_decoding_and_the_oracle_lacks_the_turns_own(
    network, manifest, seen, monkeypatch, mode
):
    rows = [{"audio": f"{index}.wav", "session": "s", "text": f"Secret {index}."} for index in range(3)]
    placed, original = [], parts.second_pass
    monkeypatch.setattr(parts, "second_pass", lambda *given: placed.extend(given[1]) or original(*given))
    options = {"decode": mode, "context": "both", "beam": 3}
    report = Model(network).evaluate(write_lines(manifest, rows), **options)
    oracles = [item for item in placed if "Secret" in str(item.context)]
    assert len(oracles) == 3 and not any(f"Secret {item.heard.turn.id[0]}" in str(item.context) for item in oracles)
    assert {"no context", "oracle context"} == set(report.parts) and not report.oracle
    blind = write_lines(manifest, [{"audio": row["audio"], "session": "s"} for row in rows])
    assert list(Model(network).transcribe_many(read_manifest(blind), **options)) == list(report.transcripts.values())


def test_listed_neighbours_are_heard_again_by_evaluate_and_their_text_makes_an_oracle(network, manifest, seen):
    row = {"audio": "0.wav", "text": "a", "context_future": [{"audio": "1.wav", "text": "Given later.", "speaker": 2}]}
    list(Model(network).transcribe_many(read_manifest(write_lines(manifest, [row])), context="both"))
    assert seen["0.wav"].future == (Neighbour("Given later.", "2"),)
    assert not Model(network).evaluate(manifest, context="both").oracle
    write_lines(manifest, [row | {"context_history": [{"text": "Given before."}]}])
    report = Model(network).evaluate(manifest, context="both")
    assert report.oracle and "oracle error rate" in report.summary()


@pytest.mark.parametrize("format", [1, 2])
def test_a_model_of_an_earlier_format_still_loads(folder, format):
    config = json.loads((folder / CONFIG).read_bytes()) | {"format": format, "context": "both"}
    del config["languages"]
    if format == 1:
        del config["context"], config["architecture"]["attention"], config["architecture"]["llm_lora"]
    (folder / CONFIG).write_text(json.dumps(config))
    found = pipeline.settled(steermoe.load(folder).network, DecodeOptions())
    assert found.context == ("none" if format == 1 else "both")
