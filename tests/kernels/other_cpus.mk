.PHONY: test-arm test-wide

# It needs Debian's g++-aarch64-linux-gnu and qemu-user. The core has no Python in it, so no other
# library is needed for the target. Only the products are optimised, to keep the build short.
ARM := build/aarch64
ARM_SOURCES = tests/kernels/other_cpus/products.cpp \
  $(filter-out csrc/kernels/loops/dot_products/bfloat16.cpp, \
    $(shell find csrc/core csrc/dispatch csrc/kernels csrc/graph -name '*.cpp'))
ARM_OBJECTS = $(ARM_SOURCES:%.cpp=$(ARM)/%.o)
ARM_CXX := aarch64-linux-gnu-g++ -std=c++20 -Wall -Wextra -Werror -Icsrc -Icsrc/include

$(ARM)/common.h.gch: $(wildcard csrc/include/pyinterp/*.h) csrc/kernels/builtin.h
	@mkdir -p $(@D)
	@printf '#include <%s>\n' algorithm cmath functional map mutex kernels/builtin.h >$(ARM)/common.h
	@$(ARM_CXX) -x c++-header $(ARM)/common.h -o $@

ARM_FLAGS := -include $(ARM)/common.h
$(ARM)/csrc/kernels/loops/%.o: ARM_FLAGS += -DPYINTERP_ISA=Baseline
$(ARM)/csrc/kernels/loops/nn/%.o $(ARM)/csrc/kernels/loops/int8/%.o \
$(ARM)/csrc/kernels/loops/dot_products/%.o: \
  ARM_FLAGS := -DPYINTERP_ISA=Baseline -O2
$(ARM)/%.o: %.cpp | $(ARM)/common.h.gch
	@mkdir -p $(@D)
	@$(ARM_CXX) $(ARM_FLAGS) -MMD -c $< -o $@
-include $(if $(wildcard $(ARM)),$(ARM_OBJECTS:.o=.d))

test-arm: ## Cross-compile the core for aarch64, and check its products under qemu-user
	$(MAKE) -j$$(nproc) $(ARM)/products
	qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu $(ARM)/products
	qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu $(ARM)/products

$(ARM)/products: $(ARM_OBJECTS)
	@$(ARM_CXX) $^ -o $@

# The loops for AVX-512, VNNI and bfloat16, with portable stand-ins for those instructions. The
# library replaces the CPU's own products in the process that loads it.
STAND_IN_SOURCES := $(addprefix csrc/kernels/loops/, nn/gemm.cpp nn/finish.cpp nn/pack.cpp \
  nn/pack_int4.cpp dot_products/int8.cpp dot_products/bfloat16.cpp)

$(BUILD)/stand_ins_%.so: $(STAND_IN_SOURCES) $(wildcard csrc/kernels/*.h csrc/kernels/loops/*/*.h)
	$(CXX) -std=c++20 -O1 -Wno-psabi -shared -fPIC -Icsrc -Icsrc/include -DPYINTERP_ISA=Baseline \
	  -DPYINTERP_STAND_IN -DPYINTERP_VECTOR_BYTES=$* $(STAND_IN_SOURCES) -o $@ \
	  -L$(BUILD)/pyinterp/lib -lpyinterp_core

test-wide: build $(VENV)/.has-test ## Test the products for wider CPUs than this one, on stand-ins
	for bytes in 32 64; do \
	  $(MAKE) $(BUILD)/stand_ins_$$bytes.so && \
	  PYINTERP_CPU_CAPABILITY=baseline $(PY) tests/kernels/other_cpus/with_stand_ins.py \
	    $(BUILD)/stand_ins_$$bytes.so || exit 1; \
	done
