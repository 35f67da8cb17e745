# This benchmark writes its checkpoints with the tests' generator.
$(BUILD)/benchmarks/model_memory: \
        $(call objects,tests/benchmarks/model_memory.c tests/support/generated_model.c) \
        $(BUILD)/libspecsim.a
	$(call link)
