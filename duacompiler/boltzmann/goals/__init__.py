"""What a pairwise energy is built for: annealing, sampling, or few units."""
