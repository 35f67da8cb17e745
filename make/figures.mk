# make figures        runs the studies of docs/results/studies.md into STORES, and draws them in FIGURES
# make docs-figures   redraws docs/figures from STORES, and runs nothing

STORES ?= results
FIGURES ?= figures
studies = SPECSIM='$(BUILD)/specsim' STORES='$(STORES)' FIGURES='$(FIGURES)' sh make/figures.sh

.PHONY: figures docs-figures
figures: $(BUILD)/specsim
	@$(studies) run draw

docs-figures: $(BUILD)/specsim
	@$(studies) docs

# The assembler includes it, so the compiler does not list it.
$(BUILD)/objects/analysis/figures/script.c.o: analysis/figures/layout.gp
