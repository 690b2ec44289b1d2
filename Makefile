# Jobs and the service account run this Python too, so prefer one that every user can execute.
USABLE = import sys, venv; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for p in /usr/bin/python3 /usr/bin/python3.1[1-9] /usr/local/bin/python3 python3; \
	do $$p -c '$(USABLE)' 2>/dev/null && echo $$p && break; done)
BIN = .venv/bin

.PHONY: demo test test-slow test-vm test-frameworks test-clients test-gpu corpus lint bench wheelhouse docs packages clean

demo: .venv/.run
	@$(BIN)/kpulse demo

test: packages lint
	@$(BIN)/python -m compileall -q kempnerpulse
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m 'not slow' $(ARGS)

test-slow: packages .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow $(ARGS)

test-vm: | $(BIN)/pip
	@tests/vm/run $(ARGS)

# Jobs of other users run these programs, so they lie outside the checkout.
FRAMEWORKS ?= /var/tmp/kpulse-frameworks
test-frameworks: packages .venv/.dev
	@test -x $(FRAMEWORKS)/bin/pip || slurm/make-venv "$(PYTHON)" $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/pip install --quiet --requirement tests/frameworks/requirements.txt
	FRAMEWORKS=$(FRAMEWORKS) $(BIN)/pytest tests/frameworks $(ARGS)

test-clients: packages .venv/.dev
	@tests/install-packages apache2-bin libapache2-mod-passenger prometheus prometheus-node-exporter
	CLIENTS=yes $(BIN)/pytest tests/clients $(ARGS)

# It needs no network if .venv was made beforehand, or if a wheelhouse lies here.
TORCH_PYTHON ?= python3
test-gpu:
	@if [ ! -e .venv/.run ] && [ -x $(WHEELHOUSE)/install ]; then $(WHEELHOUSE)/install "$(PYTHON)" .venv; \
	else $(MAKE) --silent .venv/.run; fi
	$(BIN)/python -m tests.gpu --python $(TORCH_PYTHON) $(ARGS)

corpus: packages .venv/.dev
	$(BIN)/python -m tests.corpus $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: packages .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

WHEELHOUSE ?= wheelhouse
wheelhouse: | $(BIN)/pip
	@slurm/make-wheelhouse $(BIN)/python $(WHEELHOUSE) $(ARGS)

docs: .venv/.dev
	$(BIN)/python docs/make_fields.py > docs/fields.md

packages:
	@tests/install-packages

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "kpulse needs Python 3.11 or later: make PYTHON=/path/to/python"; exit 1; }
	@slurm/make-venv "$(PYTHON)" .venv

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.run

.venv/.bench: .venv/.dev
	$(BIN)/pip install --quiet --editable '.[dev,bench]'
	@touch $@

clean:
	rm -rf .venv .vm dist wheelhouse .mypy_cache .pytest_cache .ruff_cache .hypothesis
