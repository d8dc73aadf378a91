# Given on the command line, as in: make lococv DATA=/data/MAMA-MIA ARGS="--seed 1"
DATA :=
ARGS :=
RUNS := runs
PYTHON := python3
VENV := .venv

# Paths reach the shell as variables, so spaces, quotes and dollars in them stay text.
override DATA := $(value DATA)
override RUNS := $(value RUNS)
export DATA RUNS

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
folder = "$$RUNS/$(1)$(if $(DATA),,-demo)"
study = $(BIN)/medshift run $(1) $(if $(DATA),--data "$$DATA") --output $(call folder,$(1)) --cache "$$RUNS/cache" $(ARGS)

.PHONY: help install lococv random paper mammography histology test lint bench
.NOTPARALLEL:

help: ## List these targets
	@sed -n 's/^\([a-z ]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "  make %-14s %s\n", $$1, $$2}'
	@echo 'Studies take DATA=PATH (a download or a manifest) and ARGS="...". Without DATA they run a synthetic demo.'

install: $(INSTALLED) ## Install medshift and its tested dependencies into .venv

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "medshift needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	@touch $@

lococv random: $(INSTALLED) ## The MRI study with each center held out, or on a random split
	$(call study,$@)

mammography: $(INSTALLED) ## Three mammography models, on seen and unseen domains
	$(call study,$@)

histology: $(INSTALLED) ## Topology, a CNN and their fusion, on BreakHis
	$(call study,breakhis)

paper: lococv random ## Both MRI studies, in one report
ifeq ($(filter --dry-run,$(ARGS)),)
	$(BIN)/medshift report $(call folder,lococv) $(call folder,random) --output $(call folder,paper) $(filter --no-test,$(ARGS))
endif

test: $(INSTALLED) ## Run the tests; they need no data, GPU or account
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup $(ARGS)

lint: $(INSTALLED) ## Run ruff on all code and mypy on the package
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(INSTALLED) ## Time medshift beside MONAI, gudhi and stock scripts
	$(BIN)/python -m benchmarks $(ARGS)
