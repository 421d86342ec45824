PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# torch_sparse and torch_scatter take minutes to compile, so their wheels are cached outside the environment.
CACHE = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pygmbr/wheels
WHEELS = $(CACHE)/$(shell $(BIN)/python -c \
	"import sys, torch; print(sys.implementation.cache_tag, torch.__version__, sep='-')")

.PHONY: run test install lint test-extras bench

run: install
	$(BIN)/python -m pygmbr.run model=bcipm dataset=demo protocol=refit trainer.steps_per_epoch=32
	$(BIN)/python -m pygmbr.run model=funnel dataset=demo protocol=refit

test: install
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

install: .venv/installed

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

test-extras: .venv/installed-extras
	$(BIN)/pytest -q -m extras

bench: install .venv-peers/installed
	$(BIN)/python experiments/benchmarks/peers.py --peers-python .venv-peers/bin/python

# An environment is recreated only when the Python version changes.
.venv/pyvenv.cfg .venv-peers/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear $(@D)

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install -q -c constraints.txt -e '.[dev,serve]'
	touch $@

.venv/installed-extras: .venv/installed
	$(BIN)/pip install -q setuptools wheel ninja
	test -n "$$(ls $(WHEELS)/torch_sparse-*.whl 2>/dev/null)" || \
		PATH="$(CURDIR)/$(BIN):$$PATH" CPPFLAGS=-g0 \
		$(BIN)/pip wheel -q --no-deps --no-build-isolation --no-cache-dir -w $(WHEELS) \
		torch_scatter torch_sparse
	$(BIN)/pip install -q --no-deps $(WHEELS)/*.whl
	$(BIN)/pip install -q -c constraints.txt -e '.[dev,serve,spark,sparse]' playwright
	touch $@

.venv-peers/installed: .venv-peers/pyvenv.cfg experiments/benchmarks/peers.txt constraints.txt
	.venv-peers/bin/pip install -q -c constraints.txt -r experiments/benchmarks/peers.txt
	.venv-peers/bin/pip install -q --no-deps recbole==1.2.1
	touch $@
