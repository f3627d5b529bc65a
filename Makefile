PYTHON ?= python3
# Further arguments, as in: make run ARGS="--port 9000"
ARGS ?=

.PHONY: run test test-lowest lint clients soak bench stalls generated

run: .venv/run.done
	@if [ -n "$$DEEPSEEK_API_KEY" ] || grep -qsE '^[^#]*DEEPSEEK_API_KEY *= *[^[:space:]]' .env; then \
		exec .venv/bin/deepseek-asgi serve --inspect $(ARGS); \
	else \
		echo "DEEPSEEK_API_KEY is not set, so this runs with --offline: answers are simulated."; \
		exec .venv/bin/deepseek-asgi serve --inspect --offline $(ARGS); \
	fi

test: .venv/dev.done
	.venv/bin/pytest -n 2 $(ARGS)

# The same tests on the oldest version of each dependency that setup.cfg allows.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	sed -n '/^install_requires/,/^dev =/s/^ *\([a-z-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install -q -c .venv-lowest/pins.txt -e ".[dev]"
	.venv-lowest/bin/pytest -n 2 $(ARGS)

lint: .venv/dev.done
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

clients: .venv/dev.done
	.venv/bin/python -m tests.clients $(ARGS)

soak: .venv/dev.done
	.venv/bin/python -m benchmarks.soak $(ARGS)

bench: .venv/dev.done
	.venv/bin/python -m benchmarks.speed $(ARGS)

stalls: .venv/dev.done
	.venv/bin/python -m benchmarks.stalls $(ARGS)

generated: .venv/dev.done
	.venv/bin/python -m tests.repairs.compatibility_page
	.venv/bin/python -m tests.keywords_module

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/run.done: setup.cfg | .venv/bin/pip
	.venv/bin/pip install -q -e .
	@touch $@

.venv/dev.done: setup.cfg | .venv/bin/pip
	.venv/bin/pip install -q -e ".[dev]"
	@touch $@ .venv/run.done
