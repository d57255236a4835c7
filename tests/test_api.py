import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from tiny import build, encode, sound, spoken, with_context

import steermoe
from steermoe.store import save_model

THREADS = 8


@pytest.fixture
def restless():
    """Threads are switched far more often than they would be."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(usual)


@pytest.mark.parametrize("trained_llm", [False, True], ids=["a stock LLM", "cross-attention and LoRA"])
def test_threads_on_a_fresh_model_give_the_words_of_one(encoders, llm, tmp_path, restless, trained_llm):
    core = with_context(encoders["tdt"], llm, gate=1.0, llm_lora=2) if trained_llm else build(encoders["tdt"], llm)
    for parameter in core.aligner.llm_lora.parameters() if trained_llm else ():
        parameter.data.normal_(0, 0.3)
    save_model(core, tmp_path, "")
    talk = encode(spoken("yes", 3, "no", 3, "yes"))

    def calls(model, index):
        jobs = [
            lambda: model.transcribe(talk, context="both", beam=3).text,
            lambda: model.ask(f"Why {index}?", max_tokens=12),
            lambda: model.transcribe(sound(0.5, index), rate=16000, decode="llm", beam=1).text,
            lambda: model.ask("What?", sound(0.5, index), rate=16000, max_tokens=12),
        ]
        return [jobs[(index + turn) % len(jobs)]() for turn in range(len(jobs))]

    alone, shared = (steermoe.load(tmp_path, dtype="float32") for _ in range(2))
    start = threading.Barrier(THREADS)

    def together(index):
        start.wait(30)
        return calls(shared, index)

    with ThreadPoolExecutor(THREADS) as pool:
        found = list(pool.map(together, range(THREADS)))
    assert found == [calls(alone, index) for index in range(THREADS)]
    assert len({text for own in found for text in own}) > THREADS


def test_an_answer_that_nobody_reads_on_holds_no_other_thread_up(core):
    model = steermoe.Model(core)
    unread = model.ask_stream("Why?")
    next(unread)
    other = threading.Thread(target=model.ask, args=["How?"], kwargs={"max_tokens": 2}, daemon=True)
    other.start()
    other.join(60)
    assert not other.is_alive()
