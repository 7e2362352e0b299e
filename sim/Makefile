# Runs the self-checking bench of each design in ../rtl: `make` in Icarus, `make verilator` in Verilator.
NAMES := $(patsubst %_tb.v,%,$(wildcard *_tb.v))
BUILD ?= build

.PHONY: icarus verilator clean

icarus: $(NAMES:%=icarus-%)
verilator: $(NAMES:%=verilator-%)

icarus-%: ../rtl/%.v %_tb.v
	mkdir -p $(BUILD)
	iverilog -o $(BUILD)/$*.vvp $^
	vvp -n $(BUILD)/$*.vvp +vectors=$*_vectors.hex

verilator-%: ../rtl/%.v %_tb.v
	mkdir -p $(BUILD)
	verilator --binary --top-module $*_tb --Mdir $(BUILD)/$* -o bench $(abspath $^)
	$(BUILD)/$*/bench +vectors=$*_vectors.hex

clean:
	rm -rf build
