PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench gpu

demo: .venv/.product
	mkdir -p build
	$(BIN)/duac compile examples/base.onnx --data examples/digits.npz --labels examples/labels.npy \
		-o build/base.dropconnect.onnx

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
