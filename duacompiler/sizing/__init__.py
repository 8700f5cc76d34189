"""Chooses the numbers that the passes apply."""
