PYTHON ?= python3
BIN := .venv/bin
EXAMPLE := examples/base.onnx --data examples/digits.npz

.PHONY: demo test lint bench gpu

demo: .venv/.product
	mkdir -p build
	# A tree from the dropout paper, in which every connection may fail
	$(BIN)/duac compile $(EXAMPLE) --topology tree --first-layer precompose \
		--drop-rate 0.02 --epsilon 20% --draws 200 -o build/tree.onnx
	# A crossbar with 10% of its cells stuck, and the cells to program on one simulated chip
	$(BIN)/duac compile $(EXAMPLE) --drop-rate 0.08 --stuck-on 0.02 --noise 0.05 --levels 32 \
		--epsilon 5% --repair -o build/crossbar.onnx
	$(BIN)/duac draw build/crossbar.onnx --seed 1 --cells build/cells.npz -o build/chip.onnx

test: .venv/.test
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy duacompiler tests/typed_program.py
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ONLY)

# Both packages install the same module, so the one for the CPU must go first.
gpu: .venv/.product
	$(BIN)/pip uninstall -q -y onnxruntime onnxruntime-gpu
	$(BIN)/pip install -q "onnxruntime-gpu[cuda,cudnn]"

.venv/.product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.%: .venv/.product
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
