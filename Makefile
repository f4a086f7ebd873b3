PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
# Beam's Google libraries slow every import of it, so the clusters' tests have an environment of their own.
CLUSTERS := $(VENV)-clusters
IN_PARALLEL := --numprocesses 2 --dist worksteal
# The tests start many processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-guides test-inductor test-lowest test-spark test-dataflow lint lint-deploy benchmark pins

demo: $(VENV)/.installed
	$(BIN)/corpusppl score examples/corpus.jsonl --model distilbert/distilgpt2 --group-by domain --output runs/demo --overwrite

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(IN_PARALLEL)

test-guides: $(VENV)/.installed-dev
	$(BIN)/pytest tests/guides

# The oldest versions that setup.py allows. CI leaves this out.
test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)-lowest
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV)-lowest/bin/python --resolution lowest-direct \
		--editable '.[s3,gcs,dev]'
	$(VENV)-lowest/bin/pytest $(IN_PARALLEL)

test-inductor: $(VENV)/.installed-dev
	$(BIN)/pytest tests/inductor

test-dataflow: $(CLUSTERS)/.installed
	$(CLUSTERS)/bin/pytest tests/clusters/test_dataflow.py

test-spark: $(CLUSTERS)/.installed build/spark/beam-runner.jar
	tests/support/loopback-only.sh $(CLUSTERS)/bin/pytest tests/clusters/test_spark.py

build/spark/beam-runner.jar: deploy/spark/pom.xml
	mvn --quiet --batch-mode --file $< package

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.imports $(BIN)/lint-imports --no-cache

# Needs the Google provider, from `tofu init` or as .ci/run supplies it.
lint-deploy:
	shellcheck .ci/run deploy/*/*.sh tests/support/*.sh
	tofu -chdir=deploy/terraform fmt -check
	tofu -chdir=deploy/terraform validate

benchmark: $(VENV)/.installed-benchmarks
	$(BIN)/python -m benchmarks.peers $(CORPORA)

# The container image's versions.
pins: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --upgrade \
		--python-version $(PYTHON_VERSION) --python-platform x86_64-manylinux_2_40 \
		--extra adapters --extra dataflow --extra quantized --extra s3 --output-file deploy/requirements.txt setup.py

# uv installs torch's gigabytes many times as fast as pip.
$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

INSTALL = $(BIN)/uv pip install --quiet --python $(@D)/bin/python --editable

$(VENV)/.installed: setup.py | $(BIN)/uv
	$(INSTALL) . --compile-bytecode
	touch $@

$(VENV)/.installed-%: setup.py | $(BIN)/uv
	$(INSTALL) '.[s3,gcs,$*]' --compile-bytecode
	touch $@

$(CLUSTERS)/.installed: setup.py | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(CLUSTERS)
	$(INSTALL) '.[s3,dataflow,spark,dev]'
	touch $@
