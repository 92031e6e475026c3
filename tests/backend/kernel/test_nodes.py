import itertools
import random

from plait.backend.kernel.nodes import TRUE, substitute, within
from plait.index import Index, Var

ROW, COLUMN = Var(0, 7), Var(1, 4)


def test_the_elements_of_a_row_share_one_bounds_check():
    row = Index.of(ROW) - 1
    assert {within(row * 4 + n, 20) for n in (0, 3, Index.of(COLUMN))} == {within(row, 5)}


def test_a_bounds_check_holds_exactly_where_the_index_is_in_bounds():
    rng = random.Random(0)
    for _ in range(200):
        a, b = rng.choice([-8, -4, 2, 4, 6, 12]), rng.randint(-2, 3)
        offset, limit = rng.randint(-20, 30), rng.choice([4, 6, 12, 20, 24])
        check = within(Index(offset, {ROW: a, COLUMN: b}), limit)
        for i, j in itertools.product(range(ROW.extent), range(COLUMN.extent)):
            (answer,) = substitute([check], {ROW: Index(i), COLUMN: Index(j)})
            assert (answer is TRUE) == (0 <= a * i + b * j + offset < limit)
