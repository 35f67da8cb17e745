# The installed data keeps the checkout's layout, so the experiments' relative paths hold.

PREFIX ?= /usr/local
ROOT = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))
DATA_FILES = $(filter-out experiments/model/recipe/%,$(shell find experiments python/examples traces/data -type f))
ARCHIVE := specsim-$(VERSION)
install_files = tar -c $(1) | tar -x --no-same-owner -C "$(2)" && chmod -R u+w,a+rX "$(2)"

.PHONY: install uninstall dist

$(BUILD)/specsim.1: $(BUILD)/specsim
	$< help --man > $@

install: $(BUILD)/specsim $(BUILD)/specsim.1
	@install -d "$(ROOT)/bin" "$(ROOT)/share/man/man1" "$(ROOT)/share/specsim" "$(ROOT)/share/doc/specsim"
	@install -m 755 $(BUILD)/specsim "$(ROOT)/bin/specsim"
	@install -m 644 $(BUILD)/specsim.1 "$(ROOT)/share/man/man1/specsim.1"
	@$(call install_files,$(DATA_FILES),$(ROOT)/share/specsim)
	@$(call install_files,$(wildcard README.md) LICENSE docs experiments/model/README.md,$(ROOT)/share/doc/specsim)
	@echo "Installed $(ROOT)/bin/specsim. Try: specsim run $(ROOT)/share/specsim/experiments/demo.ini"

uninstall:
	rm -f "$(ROOT)/bin/specsim" "$(ROOT)/share/man/man1/specsim.1"
	rm -rf "$(ROOT)/share/specsim" "$(ROOT)/share/doc/specsim"

# Of the last commit, which git writes into make/commit.txt.
dist:
	@test -e .git || { echo "make dist needs a git clone" >&2; exit 1; }
	@git diff --quiet HEAD || echo "warning: uncommitted changes are left out" >&2
	@mkdir -p $(BUILD)
	git archive --prefix=$(ARCHIVE)/ -o $(BUILD)/$(ARCHIVE).tar.gz HEAD
