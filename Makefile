# make            build/specsim, with CUDA if nvcc is found (CUDA=0 leaves it out)
# make demo       a small sweep on the bundled model
# make figures    the studies of docs/results/studies.md, and their figures
# make test       all tests; ONLY=tests/traces picks folders or files, SANITIZE=1 adds ASan and UBSan
# make install    under PREFIX; make dist packs the sources
# make format     rewrite the sources in the project's style; make lint checks them
# Each installs the packages that it lacks, unless SETUP=0. docs/install.md has the rest.

VERSION := 0.1.0
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
NVCC_VERSION := $(if $(NVCC),$(shell $(NVCC) --version | sed -n 's/.*, V//p'))
ifneq ($(filter 9.% 10.% 11.%,$(NVCC_VERSION)),)
$(info nvcc $(NVCC_VERSION) is older than CUDA 12, so the build is for the CPU alone)
CUDA := 0
endif
CUDA ?= $(if $(NVCC),1,0)
CUDA_ARCHS ?= 80 90a
SANITIZE ?= 0
BUILD ?= $(if $(filter 1,$(SANITIZE)),build/sanitize,build)
LAUNCHER ?= $(shell command -v ccache)
CFLAGS ?= -O2 -g
OPENMP := -fopenmp
# Warnings are errors on the compiler that CI uses; another one's must not stop an install.
WERROR ?= $(if $(filter 12,$(shell $(CC) -dumpversion 2>/dev/null)),1,0)
WARNINGS := -Wall -Wextra $(if $(filter 1,$(WERROR)),-Werror)
MAKEFLAGS += $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc))

PACKAGES := hdf5 jansson oniguruma libutf8proc openblas libxxhash libzip zlib libcurl
system_headers = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(1)))
C_FLAGS = -std=c11 -D_GNU_SOURCE -I. $(WARNINGS) $(OPENMP) \
          $(call system_headers,$(PACKAGES) gsl)
# Where GNU libiconv lies beside the libraries, as in conda, its header hides the C library's.
ICONV = $(if $(wildcard $(shell pkg-config --variable=libdir zlib)/libiconv.so),-liconv)
# GSL's own CBLAS must not come before OpenBLAS.
LIBRARIES = $(shell pkg-config --libs $(PACKAGES)) $(ICONV) \
            $(filter-out -lgslcblas,$(shell pkg-config --libs gsl)) $(OPENMP) -lm -ldl -lpthread
SANITIZER_FLAGS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZERS := $(if $(filter 1,$(SANITIZE)),$(SANITIZER_FLAGS))

find = $(sort $(shell find $(1) -name '$(2)' 2>/dev/null))
SOURCE_FOLDERS := base kernels traces analysis sim
LIBRARY_SOURCES := $(filter-out sim/cli/main.c,$(call find,$(SOURCE_FOLDERS),*.c))
ifeq ($(CUDA),1)
$(if $(NVCC),,$(error nvcc was not found; put it on PATH, or build with CUDA=0))
CUDA_ROOT := $(abspath $(dir $(realpath $(NVCC)))..)
LIBRARY_SOURCES := $(filter-out %/no_cuda.c,$(LIBRARY_SOURCES)) $(call find,$(SOURCE_FOLDERS),*.cu)
# The runtime is static and cuBLAS is opened on demand, so the binary starts without either.
LIBRARIES += -L$(CUDA_ROOT)/lib64 -L$(CUDA_ROOT)/lib -lcudart_static -lstdc++ -lrt
# PTX for the oldest architecture lets newer cards run the portable kernels.
CUDA_FLAGS = -std=c++17 -O3 -I. $(addprefix -Xcompiler ,$(WARNINGS)) \
             $(if $(filter 1,$(WERROR)),-Werror all-warnings) \
             $(foreach arch,$(CUDA_ARCHS),-gencode=arch=compute_$(arch),code=sm_$(arch)) \
             $(if $(filter 80,$(CUDA_ARCHS)),-gencode=arch=compute_80$(comma)code=compute_80)
endif
comma := ,

ONLY ?= tests
TEST_SOURCES := $(call find,$(ONLY),test_*.c) $(call find,tests/support,*.c)
objects = $(patsubst %,$(BUILD)/objects/%.o,$(1))

.PHONY: all test build-tests benchmarks format lint tidy clean FORCE
.DELETE_ON_ERROR:
.SECONDARY:
all: $(BUILD)/specsim

# A list is rewritten only when it changes, so that its dependants rebuild only then.
remember = @mkdir -p $(@D); echo '$(1)' | cmp -s - $@ || echo '$(1)' > $@
$(BUILD)/library.list: FORCE ; $(call remember,$(LIBRARY_SOURCES))
$(BUILD)/tests.list: FORCE ; $(call remember,$(TEST_SOURCES))
$(BUILD)/c-flags.list: FORCE ; $(call remember,$(CC) $(CFLAGS))
$(BUILD)/cuda-flags.list: FORCE ; $(call remember,$(CUDA_FLAGS))

$(BUILD)/objects/%.c.o: %.c $(BUILD)/c-flags.list
	@mkdir -p $(@D); echo "CC   $<"
	@$(LAUNCHER) $(CC) $(C_FLAGS) $(CFLAGS) $(SANITIZERS) -MMD -MP -c $< -o $@

$(call objects,traces/chat/jinja.c): traces/chat/render.py

$(BUILD)/objects/%.cu.o: %.cu $(BUILD)/cuda-flags.list
	@mkdir -p $(@D); echo "NVCC $<"
	@$(LAUNCHER) $(NVCC) $(CUDA_FLAGS) -MMD -MP -MF $(@:.o=.d) -c $< -o $@

$(BUILD)/libspecsim.a: $(call objects,$(LIBRARY_SOURCES)) $(BUILD)/library.list
	@rm -f $@; $(AR) rcsT $@ $(filter %.o,$^)

link = @mkdir -p $(@D); echo "LINK $@"; \
       $(CC) $(SANITIZERS) $(LDFLAGS) $(filter %.o %.a,$^) $(LIBRARIES) $(1) -o $@

$(BUILD)/specsim: $(call objects,sim/cli/main.c) $(BUILD)/libspecsim.a
	$(call link)

$(BUILD)/tests: $(call objects,$(TEST_SOURCES)) $(BUILD)/libspecsim.a $(BUILD)/tests.list
	$(call link,$(shell pkg-config --libs criterion))

$(BUILD)/benchmarks/%: $(call objects,tests/benchmarks/%.c) $(BUILD)/libspecsim.a
	$(call link)

benchmarks: $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/benchmarks/*.c))

# Only the tests under tests/cli run the program.
build-tests: $(BUILD)/tests $(if $(filter tests/cli/%,$(TEST_SOURCES)),$(BUILD)/specsim)

test: build-tests
	SPECSIM=$(abspath $(BUILD)/specsim) OMP_NUM_THREADS=1 ASAN_OPTIONS=abort_on_error=1 \
	    $(BUILD)/tests $(TEST_FLAGS)

FORMATTED = $(foreach kind,c h cu cuh,$(call find,$(SOURCE_FOLDERS) tests,*.$(kind)))
FILES ?= $(filter %.c,$(FORMATTED))

format:
	@clang-format -i $(FORMATTED)

tidy:
	@printf '%s\n' $(FILES) | xargs -P $(shell nproc) -I{} \
	    clang-tidy --quiet --extra-arg=-fno-caret-diagnostics {} -- $(filter-out $(OPENMP),$(C_FLAGS)) \
	    -Wno-unknown-pragmas

lint: tidy
	clang-format --dry-run --Werror $(FORMATTED)
	shellcheck .ci/* $(call find,make experiments tests,*.sh) $(call find,experiments,*.sbatch)

clean:
	rm -rf build

# `make clean all` must not do both at once.
ifneq ($(filter clean,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif

-include $(wildcard make/*.mk)
-include $(call find,$(BUILD)/objects,*.d)
