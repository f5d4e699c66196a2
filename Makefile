PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

TOOLS := $(CURDIR)/.tools
NEWEST_PYTHON := 3.14

# The model of the real tests: a ready file, or else one that the converter makes.
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
GGUF_CONVERTER ?= ../shared/tools/to_gguf.py
NOSLIP_GGUF ?= $(TOOLS)/smol.gguf

CLIENTS := tests/real/clients
CLIENT_TESTS := tests/real/test_clients.py

.PHONY: demo test test-newest test-real test-clients lint bench lock chromium

demo: .venv/.runtime
	$(BIN)/python examples/booking/demo.py

test: .venv/.development
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

test-newest: $(TOOLS)/newest/.installed
	OPENBLAS_NUM_THREADS=1 "$(TOOLS)/newest/bin/python" -m pytest -q -n auto --dist worksteal \
		-m "not real"

test-real: $(NOSLIP_GGUF) .venv/.examples $(TOOLS)/.programs chromium test-clients
	PATH="$(TOOLS)/bin:$$PATH" NOSLIP_GGUF="$(abspath $(NOSLIP_GGUF))" $(BIN)/pytest -q \
		-m "real or slow" --ignore $(CLIENT_TESTS)

# Other people's libraries run with no network but loopback.
test-clients: .venv/.development $(TOOLS)/clients/.installed
	unshare --map-root-user --net $(BIN)/pytest -q -m real $(CLIENT_TESTS)

# The peers are installed first; they then run with no network but loopback.
bench: .venv/.development
	$(BIN)/python bench/speed/peers.py "$(TOOLS)/peers"
	unshare --map-root-user --net $(BIN)/python bench/speed/compare.py "$(TOOLS)/peers"

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: .venv/.created
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal \
		--python-version 3.11 --no-header --no-annotate -o requirements.lock
	$(BIN)/uv pip compile --quiet $(CLIENTS)/requirements.txt --universal \
		--python-version 3.11 --no-header --no-annotate -o $(CLIENTS)/requirements.lock

.venv/.created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	touch $@

.venv/.runtime: .venv/.created pyproject.toml requirements.lock
	$(INSTALL) --compile-bytecode --constraint requirements.lock --editable .
	touch $@

.venv/.development: .venv/.runtime
	$(INSTALL) --compile-bytecode --requirement requirements.lock
	touch $@

.venv/.examples: .venv/.development $(wildcard examples/*/requirements.txt)
	$(INSTALL) --constraint requirements.lock \
		$(addprefix --requirement ,$(wildcard examples/*/requirements.txt))
	touch $@

$(TOOLS)/newest/.installed: .venv/.created pyproject.toml requirements.lock
	micromamba create --yes --quiet --prefix "$(TOOLS)/newest" --override-channels \
		--channel conda-forge python=$(NEWEST_PYTHON)
	$(BIN)/uv pip install --quiet --compile-bytecode --python "$(TOOLS)/newest/bin/python" \
		--requirement requirements.lock --editable .
	touch $@

# Only these three go on the tests' PATH: their environment also holds a curl, an openssl and more.
$(TOOLS)/.programs:
	@command -v micromamba >/dev/null || \
		{ echo "make test-real needs micromamba, to install llama.cpp, actionlint and Node." >&2; exit 1; }
	micromamba create --yes --quiet --prefix "$(TOOLS)/conda" --override-channels \
		--channel conda-forge 'llama.cpp=*=cpu*' actionlint nodejs
	mkdir -p "$(TOOLS)/bin"
	ln -sf ../conda/bin/llama-server ../conda/bin/actionlint ../conda/bin/node "$(TOOLS)/bin"
	touch $@

# An environment of their own, since LiteLLM needs an older tokenizers than noslip does.
$(TOOLS)/clients/.installed: .venv/.created pyproject.toml $(CLIENTS)/requirements.lock \
		$(CLIENTS)/package-lock.json
	micromamba create --yes --quiet --prefix "$(TOOLS)/servers" --override-channels \
		--channel conda-forge nodejs=22 postgresql=17
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python "$(TOOLS)/clients"
	$(BIN)/uv pip install --quiet --compile-bytecode --python "$(TOOLS)/clients" \
		--requirement $(CLIENTS)/requirements.lock --editable .
	cp $(CLIENTS)/package.json $(CLIENTS)/package-lock.json "$(TOOLS)/clients"
	PATH="$(TOOLS)/servers/bin:$$PATH" npm ci --prefix "$(TOOLS)/clients" --silent \
		--ignore-scripts --no-audit --no-fund
	touch $@

$(TOOLS)/smol.gguf: | .venv/.created
	@test -f "$(GGUF_CONVERTER)" || { echo "There is no $(GGUF_CONVERTER). Set NOSLIP_GGUF to a" \
		"GGUF file of $(MODEL), or GGUF_CONVERTER to a script that takes MODEL and FILE." >&2; exit 1; }
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python "$(TOOLS)/converter"
	$(BIN)/uv pip install --quiet --python "$(TOOLS)/converter" gguf numpy huggingface-hub
	"$(TOOLS)/converter/bin/python" "$(GGUF_CONVERTER)" $(MODEL) "$@.part"
	mv "$@.part" "$@"

chromium:
	@command -v chromium >/dev/null || { \
		as_root=$$([ "$$(id -u)" = 0 ] || echo sudo) && $$as_root apt-get update -qq && \
		$$as_root env DEBIAN_FRONTEND=noninteractive \
			apt-get install -qq --yes --no-install-recommends chromium >/dev/null; }
