import itertools
import math
from collections import defaultdict

import pytest
import torch

from steermoe.models.decoders.ctc import prefix_search


def test_prefix_search_sums_over_alignments():
    torch.manual_seed(0)
    logprobs, exact = torch.randn(5, 3).log_softmax(-1), defaultdict(float)
    for path in itertools.product(range(3), repeat=5):
        words = tuple(token for token, _ in itertools.groupby(path) if token != 0)
        exact[words] += logprobs[range(5), path].sum().exp().item()
    found = prefix_search(logprobs, blank=0, beam=99)
    assert {words: math.exp(logprob) for words, logprob in found} == pytest.approx(exact, rel=1e-4)
    assert found[0][0] == max(exact, key=exact.get)
