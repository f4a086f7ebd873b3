PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
# Beam's Google libraries slow every import of it, so the clusters' tests have an environment of their own.
CLUSTERS := $(VENV)-clusters
# Pinned, so that a library's new release cannot fail a commit that passed before.
TESTED_VERSIONS := tests/constraints.txt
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

PIN = $(BIN)/uv pip compile --quiet --no-header --no-annotate --upgrade \
	--python-version $(PYTHON_VERSION) --python-platform x86_64-manylinux_2_40 setup.py

# Move the container image and the tests to the newest versions that setup.py allows.
pins: | $(BIN)/uv
	$(PIN) --extra adapters --extra dataflow --extra quantized --extra s3 --output-file deploy/requirements.txt
	$(PIN) --extra dataflow --extra dev --extra s3 --extra spark --output-file $(TESTED_VERSIONS)

# uv installs torch's gigabytes many times as fast as pip.
$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

INSTALL = $(BIN)/uv pip install --quiet --python $(@D)/bin/python --editable

$(VENV)/.installed: setup.py | $(BIN)/uv
	$(INSTALL) . --compile-bytecode
	touch $@

$(VENV)/.installed-dev: setup.py $(TESTED_VERSIONS) | $(BIN)/uv
	$(INSTALL) '.[s3,gcs,dev]' --constraints $(TESTED_VERSIONS) --compile-bytecode
	touch $@

$(VENV)/.installed-benchmarks: setup.py | $(BIN)/uv
	$(INSTALL) '.[s3,gcs,benchmarks]' --compile-bytecode
	touch $@

$(CLUSTERS)/.installed: setup.py $(TESTED_VERSIONS) | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(CLUSTERS)
	$(INSTALL) '.[s3,dataflow,spark,dev]' --constraints $(TESTED_VERSIONS)
	touch $@
