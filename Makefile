PYTHON ?= python3
# The release that envs/ pins and the tests are run with. For another build, set TORCH or install it in .venv first.
TORCH ?= torch==2.13.0
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Or each job would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-oldest lint docs benchmark calibration gpu-check slurm-test install-test

demo: .venv/installed
	.venv/bin/anchorprobe run

test: .venv/with-dev
	.venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m 'not slow'

test-slow: .venv/with-dev
	.venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m slow

# The tests that touch transformers, again on the oldest release that pyproject.toml allows.
test-oldest: .venv/with-dev
	.venv/bin/pip install --quiet --upgrade --no-warn-conflicts --target .venv/oldest \
		"transformers==$$(sed -n 's/.*"transformers>=\([0-9.]*\).*/\1/p' pyproject.toml)"
	.venv/bin/pip install --quiet --upgrade --no-deps --target .venv/oldest 'kernels>=0.17.2,<0.18'  # that release's
	PYTHONPATH=.venv/oldest .venv/bin/pytest --numprocesses 2 --dist loadfile \
		$(patsubst %,tests/engine/test_%.py,engine backends flows gpu_branches hub_kernels adapter_tokens) \
		tests/answers tests/spans tests/models/test_checkpoints.py

lint: .venv/with-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/snakefmt --check Snakefile workflow/rules

# The manual's tables of experiments, claims and methods.
docs: .venv/with-dev
	.venv/bin/python docs/tables.py

benchmark: .venv/with-benchmark
	.venv/bin/python -m benchmarks $(ARGS)

# How often `two_pathways` is right in simulated worlds.
calibration: .venv/with-dev
	.venv/bin/python -m benchmarks.calibration $(ARGS)

# Installs nothing, since a GPU machine may have no network. PYTHON is one that has the dependencies.
# ARGS="--only engine", figure or profile runs one part, in at most 8 minutes.
gpu-check:
	PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m benchmarks.gpu $(ARGS)

slurm-test: .venv/with-dev .venv/with-slurm
	bash tests/slurm/cluster.sh .venv/bin/pytest tests/slurm/on_cluster.py

# A wheel and a git URL, each into an empty environment.
install-test: .venv/with-dev
	FRESH='$(TORCH)' .venv/bin/pytest tests/workflow/test_install.py

define install
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip show --quiet torch 2> /dev/null || .venv/bin/pip install --quiet '$(TORCH)'
	.venv/bin/pip install --quiet --editable '$(1)'
	touch .venv/installed $@
endef

# Only what a study needs.
.venv/installed: pyproject.toml
	$(call install,.)

.venv/with-%: pyproject.toml
	$(call install,.[$*])
