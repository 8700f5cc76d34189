"""Higher-order edges: a polynomial in binary variables."""

from typing import Literal

from duacompiler.ir_schemas.node import Node


class Polynomial(Node):
    """Maps `x` [batch, n] to `H(x)` [batch]. Pairwise reduction lowers it before any other pass."""

    kind: Literal["polynomial"] = "polynomial"
