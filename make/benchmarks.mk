# These benchmarks write their checkpoints with the tests' generator.
$(addprefix $(BUILD)/benchmarks/,model_memory wide_scan): $(BUILD)/benchmarks/%: \
        $(call objects,tests/benchmarks/%.c tests/support/generated_model.c) $(BUILD)/libspecsim.a
	$(call link)
