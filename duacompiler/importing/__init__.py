"""From an ONNX file to the IR.

`importer` runs three steps. `upgrade` brings the file to one dialect, by the rules in `old_operators` and
`unfusing`. `graphs` reads it as plain layers. `weights` turns each use of a weight into an edge, with the
help of `products` and `tables`, and asks `constants` which values are known without inputs.
"""
