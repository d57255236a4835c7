import threading
import time

import pytest
import torch
from tiny import build, sound

from steermoe.decoding.rescoring import llm_scores
from steermoe.runtime.threads import map_side_by_side


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with torch.inference_mode():
        yield
    torch.set_num_threads(before)


def workers(sizes):
    def work(batch):
        time.sleep(0.05)  # or one side could take every batch before the other has started
        return [(size, threading.get_ident(), torch.get_num_threads()) for size in batch]

    found, idents, threads = zip(*map_side_by_side(work, sizes, sizes, 10), strict=True)
    assert list(found) == sizes and torch.get_num_threads() == 2
    return len(set(idents)), set(threads)


def test_even_work_is_shared_and_other_work_gets_all_threads():
    assert workers([3, 8, 5, 9, 1]) == (2, {1})
    assert workers([20, 2]) == workers([2, 2]) == (1, {2})
    with torch.inference_mode(False):
        assert workers([3, 8, 5, 9, 1]) == (1, {2})


@pytest.mark.parametrize("bad", [8, 9])
def test_an_error_in_either_side_is_raised_and_the_threads_come_back(bad):
    with pytest.raises(ZeroDivisionError):
        map_side_by_side(lambda batch: [1 / (size - bad) for size in batch], [8, 9], [8, 9], 10)
    assert torch.get_num_threads() == 2


def test_clips_and_hypotheses_come_out_as_they_do_alone(encoders, llm):
    with torch.inference_mode(False):
        core = build(encoders["tdt"], llm)
    clips = [sound(seconds, seconds) for seconds in (12, 9, 11, 10)]
    for clip, found in zip(clips, core.encoder.encode(clips).split(), strict=True):
        torch.testing.assert_close(found.hidden, core.encoder.encode([clip]).hidden, atol=1e-3, rtol=0)
    prompt, texts = core.llm.chat.around("Go.", None), [[f"to be {'x' * n}", f"two {n}"] for n in range(12)]
    alone = [llm_scores(core.llm, [prompt], [own], 1)[0] for own in texts]
    assert core.llm.scores_side_by_side
    torch.testing.assert_close(llm_scores(core.llm, [prompt] * len(texts), texts, 1), alone, atol=1e-3, rtol=0)
