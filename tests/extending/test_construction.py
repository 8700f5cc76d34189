"""A construction that the package does not know."""

import math

import numpy as np
import pytest

import duacompiler as duac
from tests.networks import mlp, normal

SOURCE, DATA = mlp(4, 6, 2), normal(900, 4)
OPTIONS = {"data": DATA, "epsilon": 0.1, "draws": 300}


class Uniform(duac.Construction):
    """One count for all, which sizing finds."""

    def build(self, plain, copies):
        return duac.EdgeReplication(copies=copies)(plain)


class ByLayer(Uniform):
    """A count for each layer, by the root of the variance that a weight of it adds."""

    def family(self, gauge):
        shares = [math.sqrt(found.variance.mean()) for found in gauge.sensitivities()]
        return duac.Family(lambda scale: self.build(gauge.plain, tuple(math.ceil(scale * s) for s in shares)))


@pytest.mark.parametrize(("construction", "different"), [(Uniform(), 1), (ByLayer(), 2)])
def test_a_new_construction_is_sized_and_checked(construction, different):
    compiled = duac.compile(SOURCE, construction=construction, **OPTIONS)
    counts = [layer.max_copies for layer in compiled.report.layers]
    assert compiled.passed and type(construction).__name__ in compiled.report.construction
    assert len(set(counts)) == different and counts == [layer.min_copies for layer in compiled.report.layers]
    with pytest.raises(duac.ContractError):
        duac.compile(SOURCE, construction=construction, copies=[n // 8 for n in counts], **OPTIONS)


def test_a_construction_may_replace_the_search_and_the_later_attempts():
    class Leaping(Uniform):
        def first_scale(self, family, gauge):
            return 1

        def later_scale(self, family, first, factor):
            return 100_000

    report = duac.compile(SOURCE, construction=Leaping(), **OPTIONS).report
    assert (report.attempts, report.growth) == (2, 100_000)


def test_calibration_gives_rows_and_gradients_by_weight_and_its_rows_stay_out_of_later_checks():
    seen = {}

    class Looking(Uniform):
        def family(self, gauge):
            (seen["rows"],) = gauge.calibration.rows().examples.arrays.values()
            seen["found"] = gauge.sensitivities(by_weight=True)
            return super().family(gauge)

    compiled = duac.compile(SOURCE, construction=Looking(), **OPTIONS)
    assert len(seen["rows"]) + compiled.report.held_out_rows == len(DATA)
    with pytest.raises(duac.DuacError, match="0 distinct examples that did not size"):
        duac.verify(SOURCE, compiled.model, data=seen["rows"])
    for found in seen["found"]:  # At a drop rate of one half the odds are 1. Only the floors differ.
        assert np.allclose(found.by_weight * found.edge.weight**2, found.variance, rtol=0.35)


def test_what_is_no_construction_is_refused():
    with pytest.raises(duac.DuacError, match="expected an instance"):
        duac.compile(SOURCE, construction=Uniform)
