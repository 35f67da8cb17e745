# The build's identity, for sim/experiment/build.c.

STAMP := $(BUILD)/generated/build_stamp.h
C_FLAGS += -I$(dir $(STAMP))
STAMPED = $(foreach kind,c h cu cuh def py,$(call find,$(SOURCE_FOLDERS),*.$(kind)))
# A source archive has its commit in make/commit.txt.
COMMIT = $(or $(shell test -e .git && git describe --always --dirty --abbrev=12 --exclude='*' \
         2>/dev/null || grep -oE '^[0-9a-f]{12}' make/commit.txt),unknown)
COMPILER = $(shell $(CC) --version | head -n 1)$(if $(filter 1,$(CUDA)),; nvcc $(NVCC_VERSION))

$(STAMP): FORCE
	@mkdir -p $(@D); \
	name=$$({ echo '$(COMPILER) $(CFLAGS) $(SANITIZERS) $(CUDA_FLAGS)'; cat $(STAMPED); } | sha256sum); \
	printf '#define BUILD_%s "%s"\n' VERSION '$(VERSION)' COMMIT '$(COMMIT)' \
	    COMPILER '$(COMPILER)' NAME "$$(echo $$name | cut -c 1-12)" > $@.new; \
	if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

$(call objects,sim/experiment/build.c) tidy: $(STAMP)
