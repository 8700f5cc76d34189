import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from duacompiler.data.splitting import Rows, row_marks


def marks_of(kinds):
    return [int(kind + 1).to_bytes(12, "little") for kind in kinds]


@given(st.integers(40, 300), st.floats(0, 0.95), st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_sizing_never_sees_a_distinct_row_of_the_check_or_its_group(size, frequent, repeats, grouped, seed):
    rng = np.random.default_rng(seed)
    kinds = np.concatenate(
        [np.tile(np.arange(size), repeats), np.zeros(int(size * frequent / (1 - frequent)))]
    )
    groups = np.where(kinds > 0, kinds // 2, rng.integers(size // 2, size=len(kinds))) if grouped else None
    rows = Rows(marks_of(kinds), groups, "", rng)
    deal = rows.deal(rows.groups // 3, 10, 200, 400)
    assert len(set(kinds[deal.distinct])) == len(deal.distinct) and len(set(rows.group[deal.distinct])) >= 10
    assert not set(kinds[deal.distinct]) & set(kinds[deal.sizing])
    assert not set(rows.group[[*deal.occurring, *deal.distinct]]) & set(rows.group[deal.sizing])
    assert len(set(kinds[deal.sizing])) >= 8


def test_a_frequent_row_keeps_its_share_on_both_sides_and_in_new_data():
    rng = np.random.default_rng(0)
    old, new = (np.where(rng.random(6000) < 0.3, 0, first + np.arange(6000)) for first in (1, 10**5))
    deal = Rows(marks_of(old), None, "", rng).deal(1500, 100, 1500, 3000)
    marks = row_marks(marks_of(old[deal.sizing]))
    again, fresh = (Rows(marks_of(kinds), None, marks, rng).deal(6000, 100, 6000, 0) for kinds in (old, new))
    for kinds in (old[deal.occurring], old[deal.sizing], old[again.occurring], new[fresh.occurring]):
        assert 0.26 < np.mean(kinds == 0) < 0.34
    assert set(old[again.occurring]) & set(old[deal.sizing]) == {0} and 0 not in new[fresh.distinct]
