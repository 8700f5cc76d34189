"""How pairwise reduction finds its units."""
