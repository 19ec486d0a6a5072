# A version, which uv downloads if it must, or the path of an interpreter.
PYTHON ?= $(shell cat .python-version)
# Set this to /dev/null on a Python older than 3.12, which some of the tested versions need.
CONSTRAINTS ?= constraints.txt
INSTALLED := .venv/.installed
# Today's pip refuses the metadata of omegaconf 2.0, which fairseq needs.
UV := .uv/bin/uv

export PATH := $(CURDIR)/.venv/bin:$(PATH)

.DEFAULT_GOAL := .venv
.PHONY: .venv test lint quickstart

.venv: $(INSTALLED)

$(UV):
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv

$(INSTALLED): setup.py constraints.txt | $(UV)
	test -x .venv/bin/python || $(UV) venv --python $(PYTHON) .venv
	$(UV) pip install --python .venv --compile-bytecode -c $(CONSTRAINTS) -e '.[dev]'
	touch $@

# In collection order the short unit tests come last, so that no worker idles at the end.
# Hundreds of commands import the plugin, and some machines let none of them keep its bytecode.
test: .venv
	.venv/bin/python -m compileall -q interleave_plugin interleave_compat
	OMP_NUM_THREADS=1 .venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

lint: .venv
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

quickstart: .venv
	examples/quickstart/run.sh work/quickstart
