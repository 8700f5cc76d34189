"""Graph nodes that draw from discrete laws: a generator of words, and tables that turn them into outcomes."""
