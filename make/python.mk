# Python serves only the recipes of the bundled model and of test data. Its tools, and the libraries
# whose types mypy checks against, go into an environment of their own unless PYTHON_ENV names one.

PYTHON_ENV ?= build/python
RECIPE := experiments/model/recipe
PYTHON_SOURCES = $(call find,experiments tests,*.py)

build/python/bin/mypy: $(RECIPE)/requirements.txt | setup
	python3 -m venv build/python
	build/python/bin/pip install --quiet ruff mypy jinja2 -r $<
	@touch $@

.PHONY: lint-python
lint-python: $(PYTHON_ENV)/bin/mypy
	$(PYTHON_ENV)/bin/ruff check --config $(RECIPE)/pyproject.toml $(PYTHON_SOURCES)
	$(PYTHON_ENV)/bin/ruff format --check --config $(RECIPE)/pyproject.toml $(PYTHON_SOURCES)
	$(PYTHON_ENV)/bin/mypy --config-file $(RECIPE)/pyproject.toml $(PYTHON_SOURCES)
