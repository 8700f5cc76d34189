"""The one source of rows for sizing, which records every row that it hands out."""

import numpy as np

from duacompiler.checking.comparator import Comparator
from duacompiler.checking.reference import Reference
from duacompiler.checking.schedule import RunTime
from duacompiler.data.splitting import row_marks
from duacompiler.data.stress import Domain
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.runtime.examples import Examples
from duacompiler.seeds import generator

_BLEND_REACH = 0.5  # Farther on, a blend would only be the other example's blend.


class Calibration:
    """It never holds a row of the check, and a later check sets aside the rows that `marks` names.

    `domain` is the box of the inputs, if there is one, and `made_up` says that the rows come from it.
    """

    def __init__(
        self,
        rows: Reference | None,
        comparator: Comparator,
        run_time: RunTime,
        domain: Domain | None,
        made_up: bool,
    ) -> None:
        self.comparator, self.run_time, self.domain, self.made_up = comparator, run_time, domain, made_up
        self.rng = generator(comparator.seed if made_up else 0, "blends")  # As for the split of the data
        self._rows, self._given = rows, np.zeros(len(rows or ()), bool)

    def __len__(self) -> int:
        return len(self._given)

    def rows(self, start: int = 0, stop: int | None = None) -> Reference:
        """Some examples with the source's outputs on them, by default all."""
        if self._rows is None:
            raise DuacError("no rows were set aside for this construction; its `needs_rows` must say so")
        self._given[start:stop] = True
        return self._rows[start:stop]

    def blends(self, examples: Examples, count: int) -> Examples:
        """More examples from few: each is moved part of the way toward another. Only floats move."""
        own, other = (examples[self.rng.integers(len(examples), size=count)].arrays for _ in range(2))
        shares = self.rng.uniform(0, _BLEND_REACH, count).astype(np.float32)
        for name, x in own.items():
            if x.dtype.kind == "f":
                share = shares.reshape(-1, *[1] * (x.ndim - 1))
                own[name] = ((1 - share) * x + share * other[name]).astype(x.dtype)
        return Examples(own)

    @property
    def marks(self) -> str:
        """Marks of the user's rows that were handed out."""
        if self._rows is None or self.made_up or not self._given.any():
            return ""
        return row_marks(self._rows.examples[np.flatnonzero(self._given)].fingerprints())
