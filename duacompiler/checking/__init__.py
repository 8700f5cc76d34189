"""Measures a compiled file against its source, draw by draw."""
