PYTHON ?= python3
VENV ?= .venv
# Further arguments, as in: make run ARGS="--port 9000"
ARGS ?=

.PHONY: run test coverage test-lowest lint clients soak bench stalls generated

run: $(VENV)/run.done
	@if [ -n "$$DEEPSEEK_API_KEY" ] || grep -qsE '^[^#]*DEEPSEEK_API_KEY *= *[^[:space:]]' .env; then \
		exec $(VENV)/bin/deepseek-asgi serve --inspect $(ARGS); \
	else \
		echo "DEEPSEEK_API_KEY is not set, so this runs with --offline: answers are simulated."; \
		exec $(VENV)/bin/deepseek-asgi serve --inspect --offline $(ARGS); \
	fi

# Many tests wait for a server or a deadline, so two cores have room for more than two workers.
PYTEST_ARGS = -n 5 --dist worksteal $(ARGS)
# The workers share the bytecode that the first of them writes.
test test-lowest: export PYTHONDONTWRITEBYTECODE =

test: $(VENV)/dev.done
ifdef COVERAGE
	$(VENV)/bin/coverage erase
	$(VENV)/bin/coverage run $(VENV)/bin/pytest $(PYTEST_ARGS)
	$(VENV)/bin/coverage combine -q
	$(VENV)/bin/coverage report
else
	$(VENV)/bin/pytest $(PYTEST_ARGS)
endif

coverage:
	$(MAKE) test COVERAGE=yes

# The same tests on the oldest version of each dependency that setup.cfg allows.
test-lowest: .venv-lowest/pinned.done
	.venv-lowest/bin/pytest $(PYTEST_ARGS)

lint: $(VENV)/dev.done
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

clients: $(VENV)/dev.done
	$(VENV)/bin/python -m tests.clients $(ARGS)

soak: $(VENV)/dev.done
	$(VENV)/bin/python -m benchmarks.soak $(ARGS)

bench: $(VENV)/dev.done
	$(VENV)/bin/python -m benchmarks.speed $(ARGS)

stalls: $(VENV)/dev.done
	$(VENV)/bin/python -m benchmarks.stalls $(ARGS)

generated: $(VENV)/dev.done
	$(VENV)/bin/python -m tests.repairs.compatibility_page
	$(VENV)/bin/python -m tests.keywords_module

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/run.done: setup.cfg | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q -e .
	@touch $@

$(VENV)/dev.done: setup.cfg | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q -e ".[dev]"
	@touch $@ $(VENV)/run.done

.venv-lowest/pinned.done: setup.cfg
	$(PYTHON) -m venv $(@D)
	sed -n '/^install_requires/,/^dev =/s/^ *\([a-z-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg > $(@D)/pins.txt
	$(@D)/bin/pip install -q -c $(@D)/pins.txt -e ".[dev]"
	@touch $@
