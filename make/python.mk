# Python serves chat templates, and the recipes of the model and test data. Its tools, and libraries
# whose types mypy checks against, go into an environment of their own unless PYTHON_ENV names one.
# PyTorch is only read there, so it comes without its gigabytes of GPU libraries.

PYTHON_ENV ?= build/python
RECIPE := experiments/model/recipe
PYTHON_SOURCES = $(call find,experiments tests traces,*.py)

build/python/bin/mypy: $(RECIPE)/requirements.txt | setup
	python3 -m venv build/python
	grep -v '^torch' $< | build/python/bin/pip install --quiet ruff mypy jinja2 huggingface_hub -r /dev/stdin
	grep '^torch' $< | build/python/bin/pip install --quiet --no-deps -r /dev/stdin
	@touch $@

.PHONY: lint-python
lint-python: $(PYTHON_ENV)/bin/mypy
	$(PYTHON_ENV)/bin/ruff check --config $(RECIPE)/pyproject.toml --config 'src = ["$(RECIPE)"]' \
	    $(PYTHON_SOURCES)
	$(PYTHON_ENV)/bin/ruff format --check --config $(RECIPE)/pyproject.toml $(PYTHON_SOURCES)
	$(PYTHON_ENV)/bin/mypy --config-file $(RECIPE)/pyproject.toml $(PYTHON_SOURCES)
