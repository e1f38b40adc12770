PYTHON ?= python3
BIN := .venv/bin

export ORT_DISABLE_TELEMETRY := 1
export OPENVINO_TELEMETRY_OPTOUT := 1
export NNCF_CI := 1

.PHONY: demo test lint

demo: .venv/.product
	$(BIN)/quantini run configs/sound1d.ini

test: .venv/.development
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Debian's python3 has no ensurepip until python3-venv is installed.
$(BIN)/pip:
	$(PYTHON) -m venv .venv || { rm -f $@; echo "On Debian or Ubuntu: apt install python3-venv"; exit 1; }

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -e .
	touch $@

# pnnx and silero-vad depend on torch, but the converter and the models inside them do not need it.
.venv/.development: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -e '.[dev,runtimes,tflite,vela,cluster]'
	$(BIN)/python -m pip install --quiet --no-deps 'pnnx>=20261020' 'silero-vad==6.3'
	touch $@ .venv/.product
