from hypothesis import given
from hypothesis import strategies as st

from steermoe.runtime.batching import batch_by_size, map_batched

SIZES = st.lists(st.floats(0.1, 40))


@given(SIZES)
def test_every_item_is_in_one_batch_within_the_budget(sizes):
    batches = batch_by_size(sizes, 30)
    assert sorted(index for batch in batches for index in batch) == list(range(len(sizes)))
    assert all(len(batch) == 1 or len(batch) * max(sizes[i] for i in batch) <= 30 for batch in batches)


@given(SIZES)
def test_results_come_back_in_order(sizes):
    assert map_batched(lambda batch: [-size for size in batch], sizes, sizes, 30) == [-size for size in sizes]
