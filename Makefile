# The entry points. CMake does the building; docs/development.md describes each target.

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
# Further arguments for ctest or the benchmark, as in: make test ARGS='-R clients'
ARGS ?=
CMAKE_FLAGS ?=

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: all demo test test-interop test-distro test-asan test-tsan soak lint bench install \
	uninstall package clean

# Not every shell expands the tilde in PREFIX=~/.local.
prefix = $(patsubst ~/%,$(HOME)/%,$(PREFIX))
need = scripts/install-packages build $(1)
# A directory keeps the generator that it was first configured with.
generator = $$(test -e $(1)/CMakeCache.txt || ! command -v ninja >/dev/null || echo -GNinja)
configure = cmake -S . -B $(1) $(call generator,$(1)) --log-level=WARNING $(2) $(CMAKE_FLAGS)
compile = cmake --build $(1) -j $(JOBS) --target all $(2)
check = cd $(1) && ctest -j $(JOBS) --output-on-failure --no-tests=error $(2) $(ARGS)
rig = SV_BUILD_DIR=$(abspath $(BUILD)) PYTHONPATH=scripts PYTHONDONTWRITEBYTECODE=1

all:
	@$(call need)
	@$(call configure,$(BUILD))
	@$(call compile,$(BUILD))

demo: all
	@$(call need,demo)
	@$(rig) scripts/isolate scripts/demo

test:
	@$(call need,test)
	@$(call configure,$(BUILD))
	@$(call compile,$(BUILD),tests)
	@$(call check,$(BUILD),-LE 'interop|soak')

test-interop:
	@$(call need,test interop)
	@$(call configure,$(BUILD))
	@$(call compile,$(BUILD),tests)
	@$(call check,$(BUILD),-L interop)

test-distro: all
	@$(call need,distro)
	@rm -rf $(BUILD)/distro && cd $(BUILD) && cpack -G TGZ -B "$$PWD/distro"
	@tests/distro/run $(BUILD)/distro/softverbs-*.tar.gz $(ARGS)

soak:
	@$(call need,test)
	@$(call configure,$(BUILD))
	@$(call compile,$(BUILD),tests)
	@$(call check,$(BUILD),-L soak --verbose)

test-asan: SANITIZE = address,undefined
test-tsan: SANITIZE = thread
test-asan test-tsan: test-%:
	@$(call need,test)
	@$(call configure,$(BUILD)/$*,-DSV_SANITIZE=$(SANITIZE))
	@$(call compile,$(BUILD)/$*,tests)
	@$(call check,$(BUILD)/$*,-L '^c$$' -LE 'interop|soak|no-$*')

lint:
	@$(call need,test lint)
	@$(call configure,$(BUILD)/lint,-DSV_WERROR=ON -DSV_LTO=OFF)
	@$(call compile,$(BUILD)/lint,tests benchmarks)
	@scripts/lint $(BUILD)/lint $(ARGS)

bench: all
	@$(call need,bench)
	@$(call compile,$(BUILD),benchmarks)
	@$(rig) bench/run $(ARGS)

install: all
	@cmake --install $(BUILD) --prefix "$(prefix)"

uninstall: all
	@scripts/uninstall $(BUILD) "$(prefix)"

package: all
	@$(call need,package)
	@cd $(BUILD) && cpack

clean:
	rm -rf $(BUILD)
