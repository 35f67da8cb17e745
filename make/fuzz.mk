# make fuzz: each tests/fuzz/fuzz_NAME.c under libFuzzer, ASan and UBSan, for FUZZ_SECONDS.
# Findings and the growing corpus are left in build/fuzz/NAME/.

FUZZ ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 60
FUZZ_MAX_BYTES := 65536
FUZZ_MEMORY_MB := 2048

# Seeds beyond those in tests/fuzz/seeds/NAME/.
SEEDS_config = $(wildcard experiments/shapes/*.json experiments/model/config.json \
    tests/data/families/*/config.json)
SEEDS_drafter = $(wildcard tests/data/drafters/*/config.json)
SEEDS_torch_file = $(wildcard tests/data/drafters/*/*.pt)
SEEDS_safetensors = $(firstword $(wildcard tests/data/families/*/*.safetensors))
SEEDS_settings = $(call find,experiments,*.ini)

.PHONY: fuzz fuzz-each
fuzz: | setup
	@$(MAKE) --no-print-directory fuzz-each BUILD=build/fuzz CC=clang CUDA=0 SETUP=0 \
	    CFLAGS='-O1 -g -Wno-pass-failed' SANITIZERS='$(SANITIZER_FLAGS) -fsanitize=fuzzer-no-link'

fuzz-each: $(addprefix fuzz-run-,$(FUZZ))

$(BUILD)/fuzz_%: $(call objects,tests/fuzz/fuzz_%.c) $(BUILD)/libspecsim.a
	$(call link,-fsanitize=fuzzer)

fuzz-run-%: $(BUILD)/fuzz_% FORCE
	@mkdir -p $(BUILD)/$*/corpus
	@for seed in $(SEEDS_$*) $(wildcard tests/fuzz/seeds/$*/*); do \
	    cp $$seed $(BUILD)/$*/corpus/$$(echo $$seed | tr / -); done
	@$< -max_total_time=$(FUZZ_SECONDS) -max_len=$(FUZZ_MAX_BYTES) -rss_limit_mb=$(FUZZ_MEMORY_MB) \
	    -timeout=20 -artifact_prefix=$(BUILD)/$*/ $(BUILD)/$*/corpus > $(BUILD)/$*/log 2>&1 || \
	    { tail -n 60 $(BUILD)/$*/log; exit 1; }
	@echo "FUZZ $*: $$(tail -n 1 $(BUILD)/$*/log)"
