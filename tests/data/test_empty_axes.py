import numpy as np
import pytest

from duacompiler.data.shapes import as_rows, example_shapes
from duacompiler.data.stress import Domain
from duacompiler.ir_schemas.network import Port

X = Port(name="x", dtype="float32", shape=("N", 3, 2))


@pytest.mark.parametrize(("declared", "empty"), [(("N", 2, "P", 4), (1, 2, 0, 4)), (("P", 4), (0, 4))])
def test_an_empty_cache_stays_empty(declared, empty):
    past = Port(name="past", dtype="float32", shape=declared)
    assert as_rows(np.zeros((5, *empty)), past, example_shapes([past], {})["past"]).shape == (5, *empty)
    domain = Domain.of([X, past], ((0.0, 0.0, 0.0), (1.0, 2.0, 3.0)), {"past": empty})
    examples = domain.sample(5, np.random.default_rng(0))
    assert examples.arrays["past"].shape == (5, *empty)
    assert domain.contains(examples)
