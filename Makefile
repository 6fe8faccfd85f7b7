VENV ?= .venv
BIN = $(VENV)/bin
# The origin that `make run` makes a task for.
ALLOW ?= example.com
# Tests spend much of their time waiting for a browser or a server, so this suits two cores.
WORKERS ?= 3

.PHONY: help run demo test guards lint format bench programs lock

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /make \1: /p' Makefile

run: $(VENV)/.runtime ## Serve the example policy, with a task to try (ALLOW=RULE, ARGS=flags)
	$(BIN)/outgate serve --policy policies/example.yaml --state-dir .outgate --allow '$(ALLOW)' $(ARGS)

demo: $(VENV)/.runtime ## Play a prompt injection through the proxy, offline
	@$(BIN)/outgate demo

test: $(VENV)/.development programs ## Run the tests (ARGS=pytest arguments)
	@# The tests start hundreds of processes, and each would compile the source if none may cache it.
	@$(BIN)/python -m compileall -q proxy addons policies
	$(BIN)/pytest -q -n $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

guards: $(VENV)/.development programs ## Remove a sample of the security checks, and see that tests fail
	$(BIN)/python -m bench.guards --sample

lint: $(VENV)/.development ## Check style, types and the direction of imports
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.development ## Mend what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(VENV)/.development programs ## Measure speed and memory (ARGS=arguments)
	$(BIN)/python -m bench $(ARGS)

programs: ## Install the programs in tests/programs.txt
	@sh .ci/install-programs

LOCK = $(BIN)/uv pip compile --quiet --universal --python-version 3.12 --no-annotate --all-extras \
	--custom-compile-command 'make lock' pyproject.toml

lock: $(VENV)/.development ## Bring the pins in line with pyproject.toml (ARGS=--upgrade for the newest)
	$(LOCK) --group dev -o requirements-dev.txt $(ARGS)
	$(LOCK) -c requirements-dev.txt -o requirements.txt

$(BIN)/python:
	@python=$$(PYTHON='$(PYTHON)' sh .ci/find-python) && echo "Making $(VENV) with $$python" && \
		"$$python" -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c requirements.txt -e .
	@touch $@

$(VENV)/.development: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	$(BIN)/python -m pip install --quiet --no-deps -e .
	@touch $@ $(VENV)/.runtime
