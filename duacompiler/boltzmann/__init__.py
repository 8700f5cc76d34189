"""Higher-order Boltzmann machines to pairwise networks."""
