# Before anything is built, installs the packages that the goals on the command line need.

SETUP ?= 1
SETUP_JOBS := build $(if $(filter test build-tests lint tidy setup,$(MAKECMDGOALS)),criterion) \
              $(if $(filter test setup,$(MAKECMDGOALS)),$(if $(filter tests,$(ONLY)),test)) \
              $(if $(filter test demo figures setup,$(MAKECMDGOALS)),figures) \
              $(if $(filter test demo install setup,$(MAKECMDGOALS)),templates) \
              $(if $(filter test test-python lint-python,$(MAKECMDGOALS)),venv) \
              $(if $(filter lint% tidy format,$(MAKECMDGOALS)),lint) $(filter fuzz,$(MAKECMDGOALS))

.PHONY: setup
setup:
ifeq ($(SETUP),1)
	@CC='$(CC)' sh make/setup.sh $(SETUP_JOBS)
endif

$(BUILD)/c-flags.list $(BUILD)/cuda-flags.list $(BUILD)/generated/build_stamp.h format: | setup
