"""The typed IR: its nodes, verifier, printer, sizes, file form and NumPy interpreter."""
