.PHONY: demo
demo: $(BUILD)/specsim
	$(BUILD)/specsim run experiments/demo.ini
