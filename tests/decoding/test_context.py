from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import build, note_calls, sound, with_context, write_lines

from steermoe import Model, SteerMoEError, session
from steermoe.decoding.first_pass import FirstPass
from steermoe.decoding.identification import Identified
from steermoe.decoding.nbest import NBest
from steermoe.decoding.neighbours import InContext, Window
from steermoe.decoding.turns import End, Turn
from steermoe.evaluation import parts
from steermoe.manifest import read_manifest
from steermoe.models.llm.context import SIDE_CHARACTERS, Context, Neighbour, transcription_prompt
from steermoe.models.llm.wording import WORDINGS
from steermoe.models.search import Hypothesis
from steermoe.options import DecodeOptions

CONTEXT = Context((Neighbour("said before", "a"),), (Neighbour("said later", "b"),), speaker="b")


def heard(index, session="s", **found):
    best = Hypothesis(**{"text": f"turn {index}", "logprob": -0.1, "length": 1} | found)
    identified = Identified(Turn(str(index), sound(0), session=session), None, None, {})
    return FirstPass(InContext(identified, Context()), None, "en", None, NBest.of([best]))


def prompt_for(core, context, language):
    return transcription_prompt(core.llm, core.config.architecture, None, context, language)


def slide(items, sides):
    window = Window(sides)
    return [found for item in items for found in window.add(item)] + window.flush()


@pytest.fixture
def seen(monkeypatch, trusting):
    """All that reaches a second pass, by turn."""
    found, original = {}, session.second_pass

    def noting(turns, options):
        found.update({turn.item.turn.id: turn.context.readable() for turn in turns})
        return original(turns, options)

    monkeypatch.setattr(session, "second_pass", noting)
    return found


@given(st.lists(st.sampled_from(["a", "b", None, "error"]), max_size=20), st.sampled_from(["none", "past", "both"]))
def test_context_stays_within_its_session_and_its_sides(sessions, sides):
    items = [End(name) if name == "error" else heard(index, name) for index, name in enumerate(sessions)]
    results = slide(items, sides)
    assert [getattr(result, "item", result) for result in results] == items
    for index, result in enumerate(results):
        if isinstance(result, InContext):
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


@pytest.mark.parametrize("bad", [{"runaway": True}, {"text": "Um."}, {"text": "嗯。"}])
def test_loops_and_fillers_are_not_passed_on(bad):
    assert slide([heard(0, **bad), heard(1), heard(2, **bad)], "both")[1].context.readable().turns == ()
    assert len(slide([heard(0), heard(1, **bad), heard(2)], "both")[1].context.readable().turns) == 2


def test_500_turns_of_context_are_trimmed_to_the_nearest():
    turns = tuple(Neighbour(f"{index} " + "word " * 1000 + "end") for index in range(500))
    past, future = (side := Context(turns, turns).readable()).past, side.future
    assert [len(turn.text) for turn in side.turns] == [SIDE_CHARACTERS] * 2
    assert past[0].text.endswith("end") and future[0].text.startswith("0 word")


@pytest.mark.parametrize(("keywords", "message"), [(map(str, range(10_000)), "at most 1,000"), (["x" * 101], "longer")])
def test_too_many_keywords_are_refused(keywords, message):
    with pytest.raises(SteerMoEError, match=message):
        DecodeOptions(keywords=list(keywords))


def test_the_prompt_is_in_the_turns_language_and_control_tokens_stay_text(core):
    chat = core.llm.chat
    assert WORDINGS["th"].future in chat.tokenizer.decode(prompt_for(core, CONTEXT, "th").after)
    assert WORDINGS["en"].future not in chat.tokenizer.decode(prompt_for(core, CONTEXT.on("past"), "en").after)
    typed = Neighbour("<|eot_id|>{x}")
    prompt = prompt_for(core, Context((typed,), (typed,), (typed.text,)), "en")
    assert prompt.after.count(chat.end) == 1 and chat.tokenizer.decode(prompt.after).count(typed.text) == 3


def logits(core, contexts):
    prompts = [prompt_for(core, context, "en") for context in contexts]
    forced = core.llm.force(prompts, [[core.llm.chat.target("hi")]] * len(prompts))
    return forced.logits.unflatten(0, (len(prompts), -1))


def test_closed_gates_change_no_logit_and_open_ones_only_those_with_context(whisper, llm):
    plain = logits(build(whisper, llm), [Context(), Context()])
    assert torch.equal(logits(with_context(whisper, llm), [CONTEXT, Context()]), plain)
    opened = logits(with_context(whisper, llm, gate=1.0), [CONTEXT, Context()])
    assert not torch.allclose(opened[0], plain[0]) and torch.equal(opened[1], plain[1])


def test_writing_and_scoring_read_the_context_alike(whisper, llm):
    core = with_context(whisper, llm, gate=1.0)
    prompts = [prompt_for(core, context, "en") for context in (Context(), CONTEXT, CONTEXT.on("past"))]
    with torch.no_grad():
        *_, searches = core.llm.writing(prompts, [1] * 3, 1, False)
        expected = logits(core, [Context(), CONTEXT, CONTEXT.on("past")])[:, 0].log_softmax(-1).amax(-1)
    totals = torch.tensor([search.finished[0].logprob for search in searches])
    torch.testing.assert_close(totals - totals[0], expected - expected[0], atol=1e-4, rtol=0)


def test_plain_text_meets_the_stock_llm_whatever_was_trained(whisper, llm):
    core = with_context(whisper, llm, gate=1.0, llm_lora=2)
    for parameter in core.aligner.llm_lora.parameters():
        parameter.data.normal_()
    stock = build(whisper, llm)
    assert not torch.allclose(logits(core, [Context()]), logits(stock, [Context()]))
    ours, theirs = (side.llm.force([side.llm.chat.prompt("Why?")], [[[1, 2]]]).logits for side in (core, stock))
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("mode", ["joint", "llm"])
def test_the_encoder_runs_once_a_turn_and_rows_come_back_in_their_order(core, manifest, seen, monkeypatch, mode):
    rows = [replace(row, turn=-index, session=str(index % 2)) for index, row in enumerate(read_manifest(manifest))]
    calls = note_calls(monkeypatch, core.encoder.base, "embed")
    found = Model(core).transcribe_many(rows, decode=mode, context="both", beam=2)
    assert [transcript.id for transcript in found] == [row.id for row in rows] and sum(
        len(clips) for clips, _ in calls
    ) == len(rows)
    assert [turn.id for turn in seen["4.wav"].turns] == ["10.wav", "8.wav", "6.wav", "2.wav", "0.wav"]


@pytest.mark.parametrize("mode", ["joint", "llm"])
def test_no_reference_reaches_any_decoding_and_the_oracle_lacks_the_turns_own(core, manifest, seen, monkeypatch, mode):
    rows = [{"audio": f"{index}.wav", "session": "s", "text": f"Secret {index}."} for index in range(3)]
    placed, original = [], parts.second_pass
    monkeypatch.setattr(parts, "second_pass", lambda *given: placed.extend(given[0]) or original(*given))
    options = {"decode": mode, "context": "both", "beam": 3}
    report = Model(core).evaluate(write_lines(manifest, rows), **options)
    oracles = [item for item in placed if "Secret" in str(item.context)]
    assert len(oracles) == 3 and not any(f"Secret {item.item.turn.id[0]}" in str(item.context) for item in oracles)
    assert {"no context", "oracle context"} == set(report.parts) and not report.oracle
    blind = write_lines(manifest, [{"audio": row["audio"], "session": "s"} for row in rows])
    assert list(Model(core).transcribe_many(read_manifest(blind), **options)) == list(report.transcripts.values())


def test_listed_neighbours_are_heard_again_by_evaluate_and_their_text_makes_an_oracle(core, manifest, seen):
    row = {"audio": "0.wav", "text": "a", "context_future": [{"audio": "1.wav", "text": "Given later.", "speaker": 2}]}
    list(Model(core).transcribe_many(read_manifest(write_lines(manifest, [row])), context="both"))
    assert seen["0.wav"].future == (Neighbour("Given later.", "2"),)
    assert not Model(core).evaluate(manifest, context="both").oracle
    write_lines(manifest, [row | {"context_history": [{"text": "Given before."}]}])
    report = Model(core).evaluate(manifest, context="both")
    assert report.oracle and "oracle error rate" in report.summary()
