"""Measurements beside the best alternatives. Each module prints Markdown from its `run()`."""
