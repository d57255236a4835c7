import pytest

from steermoe.manifest import Row
from steermoe.training.corpus import Clip, hold_out


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("sizes", "held"), [([950, 50], 50), ([500, 400, 30, 30, 30], 60), ([600, 250, 150], 150)])
def test_uneven_sessions_leave_most_to_train_on(sizes, held, seed):
    rows = [Row(audio="a", session=str(session)) for session, size in enumerate(sizes) for _ in range(size)]
    train, valid = hold_out([Clip(row, 1, "", "", None) for row in rows], 0.05, seed)
    assert (len(train), len(valid)) == (len(rows) - held, held)
