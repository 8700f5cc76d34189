"""The ways to build a redundant network, one to a file. `choosing` picks one from the options."""
