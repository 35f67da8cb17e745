# make test-python   installs the package as a user would, into an environment that has nothing
#                    else, and tests it there. `make test` includes it.
# make lint-python   ruff and mypy. They, and the libraries whose types mypy checks against, go into
#                    another environment unless PYTHON_ENV names one. PyTorch is only read there, so
#                    it comes without its gigabytes of GPU libraries.

PYTHON_ENV ?= build/python
PACKAGE_ENV := $(BUILD)/package
PYTHON_SOURCES = $(call find,experiments python tests traces,*.py)
TYPED_LIBRARIES := hatchling huggingface_hub jinja2 ml_dtypes pandas-stubs types-tqdm

.PHONY: test-python lint-python
test: $(if $(filter tests0,$(ONLY)$(SANITIZE)),test-python)

$(PACKAGE_ENV)/bin/pytest: | setup
	python3 -m venv $(PACKAGE_ENV)
	$(PACKAGE_ENV)/bin/pip install --quiet hatchling pytest

test-python: $(PACKAGE_ENV)/bin/pytest $(BUILD)/specsim
	$(PACKAGE_ENV)/bin/pip install --quiet --no-build-isolation .
	SPECSIM= OMP_NUM_THREADS=1 $(PACKAGE_ENV)/bin/pytest --quiet

build/python/bin/mypy: experiments/model/recipe/requirements.txt make/python.mk | setup
	python3 -m venv build/python
	grep -v '^torch' $< | build/python/bin/pip install --quiet ruff mypy $(TYPED_LIBRARIES) -r /dev/stdin
	grep '^torch' $< | build/python/bin/pip install --quiet --no-deps -r /dev/stdin
	@touch $@

lint-python: $(PYTHON_ENV)/bin/mypy
	$(PYTHON_ENV)/bin/ruff check $(PYTHON_SOURCES)
	$(PYTHON_ENV)/bin/ruff format --check $(PYTHON_SOURCES)
	$(PYTHON_ENV)/bin/mypy $(filter-out tests/% python/tests/%,$(PYTHON_SOURCES))
