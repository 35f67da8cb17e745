.PHONY: demo
demo: $(BUILD)/specsim
	@$(BUILD)/specsim run experiments/demo.ini
	@$(BUILD)/specsim plot results/demo >/dev/null
