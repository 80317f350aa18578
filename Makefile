# Every target sets up what it needs under build/. `make help` lists them.
#
# PYTHON=...    the Python to build for; each one gets its own environment and build tree
# WERROR=ON     make compiler warnings errors
# SANITIZE=...  a value for -fsanitize; each one gets its own build tree
# ARGS=...      passed to the program that the target runs

WERROR ?= OFF
.DEFAULT_GOAL := build
.DELETE_ON_ERROR:

ifneq ($(filter-out help clean,$(or $(MAKECMDGOALS),build)),)
BASE_PYTHON := $(shell sh tools/find-python.sh '$(PYTHON)')
ifeq ($(BASE_PYTHON),)
$(error No suitable Python)
endif
NAME := $(shell '$(BASE_PYTHON)' -c 'import sys, sysconfig, zlib; \
  print("py%s-%08x" % (sysconfig.get_config_var("LDVERSION"), zlib.crc32(sys.base_prefix.encode())))')
endif

comma := ,
BUILD := build/$(NAME)$(if $(SANITIZE),-$(subst $(comma),-,$(SANITIZE)))
VENV := build/$(NAME)/venv
PY := $(VENV)/bin/python
# A test that hangs ends the run, with the stack of every thread.
PYTEST := $(PY) -m pytest -o faulthandler_timeout=600 -o faulthandler_exit_on_timeout=true \
  --max-worker-restart=0
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
CXX_SOURCES = $(shell find . -name build -prune -o \( -name '*.cpp' -o -name '*.h' \) -print)
# Without bytecode on disk, every new interpreter would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: build test-programs configure demo minilm test bench serve lint format stubs
.PHONY: wheel test-ray test-page test-pythons venv help clean

build: configure ## Compile, and put the checkout and a `pyinterp` command in the environment
	$(VENV)/bin/cmake --build $(BUILD) --parallel $$(nproc)

test-programs: build
	$(VENV)/bin/cmake --build $(BUILD) --parallel $$(nproc) --target test_programs

demo: configure ## Run a small transformer in several tenants
	$(VENV)/bin/cmake --build $(BUILD) --parallel $$(nproc) --target _C _host
	$(VENV)/bin/pyinterp demo $(ARGS)

minilm: build $(VENV)/.has-minilm ## Run the MiniLM example, which downloads its model
	$(PY) examples/minilm/similarity.py $(ARGS)

test: test-programs $(VENV)/.has-test ## Run the tests
	$(PYTEST) -n auto $(ARGS)

# PyTorch and ONNX Runtime are measured too if PYTHON has them. Its packages come first, since they
# may need older versions of ours.
bench: test-programs $(VENV)/.has-bench ## Measure speed and memory against the targets
	PYTHONPATH="$$('$(BASE_PYTHON)' $(SITE_PACKAGES))" \
	  $(PY) -m benchmarks $(ARGS)

serve: build $(VENV)/.has-serve ## Serve the demo model, or what ARGS names, over HTTP
	$(VENV)/bin/pyinterp serve $(ARGS)

lint: $(VENV)/.has-lint ## Check formatting, lint and types
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	@$(VENV)/bin/clang-format --dry-run --Werror $(CXX_SOURCES)
	$(PY) -m mypy

format: $(VENV)/.has-lint ## Format all code
	$(PY) -m ruff format
	@$(VENV)/bin/clang-format -i $(CXX_SOURCES)

stubs: build ## Write the generated files again, after adding an operator or a public name
	$(PY) tools/package_stub.py >pyinterp/__init__.pyi
	$(PY) tools/tensor_stub.py >pyinterp/_tensor/operator_methods.pyi
	$(PY) tools/operator_table.py

wheel: ## Build a manylinux wheel and the sdist, into dist/
	WERROR=$(WERROR) tools/wheel.sh '$(BASE_PYTHON)' dist

test-ray: build $(VENV)/.has-test $(VENV)/.has-ray ## Test two replicas on a local Ray
	PYINTERP_TEST_RAY=1 $(PYTEST) tests/serve/test_ray.py

test-page: build $(VENV)/.has-test $(VENV)/.has-browser ## Test the server's page; needs chromium and chromium-driver
	PYINTERP_TEST_PAGE=1 $(PYTEST) tests/serve/test_page.py

test-pythons: ## Run the tests on Python 3.15 and on free-threaded 3.14
	python=$$(sh tools/conda-env.sh build/pythons/3.15 python=3.15 'python_abi=*=*_cp315') && \
	  $(MAKE) test PYTHON="$$python"
	python=$$(sh tools/conda-env.sh build/pythons/3.14t python=3.14 python-freethreading) && \
	  $(MAKE) test PYTHON="$$python"

venv: ## Print the environment's directory, for `. "$(make -s venv)/bin/activate"`
	@echo '$(CURDIR)/$(VENV)'

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 14

clean: ## Remove everything that make has built or installed
	rm -rf build

# Targets that belong to one part of the tree: embed, stress, fuzz, sanitize, test-torch.
-include $(wildcard deploy/*.mk stress/*.mk tests/*/*.mk benchmarks/*.mk)

configure: $(VENV)/.has-build $(VENV)/bin/pyinterp
	@$(VENV)/bin/cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING \
	  -DCMAKE_BUILD_TYPE=Release -DCMAKE_MAKE_PROGRAM='$(CURDIR)/$(VENV)/bin/ninja' \
	  -DPython_EXECUTABLE='$(CURDIR)/$(PY)' -Dpybind11_DIR="$$($(PY) -m pybind11 --cmakedir)" \
	  -DPYINTERP_WERROR=$(WERROR) -DPYINTERP_SANITIZE=$(SANITIZE) >/dev/null

$(PY):
	'$(BASE_PYTHON)' -m venv $(VENV)

# .has-EXTRA records that the requirements of that extra are installed.
$(VENV)/.has-%: pyproject.toml | $(PY)
	$(PY) tools/requirements.py $* >$@.txt
	$(PY) -m pip install --quiet --disable-pip-version-check -r $@.txt
	@touch $@

# The checkout has the package's Python files and the build tree its binaries; the package joins them.
$(VENV)/bin/pyinterp: Makefile | $(PY)
	@printf '%s\n' '$(CURDIR)' '$(CURDIR)/build/$(NAME)' >"$$($(PY) $(SITE_PACKAGES))/pyinterp.pth"
	@printf '#!/bin/sh\nexec "%s" -P -m pyinterp "$$@"\n' '$(CURDIR)/$(PY)' >$@
	@chmod +x $@
