BUILD ?= build
VENV ?= $(BUILD)/venv
PYTHON := $(VENV)/bin/python
OLD_VENV ?= $(BUILD)/old-venv
TOOLS := $(BUILD)/wheel-tools
TENSORFERRY := $(BUILD)/bin/tensorferry
READERS ?= keras onnx pt2 tensorflow tflite
FUZZ_SECONDS ?= 600
CXX_FILES = $(shell git ls-files --cached --others --exclude-standard '*.cc' '*.h')

# The wheel is built in build-wheel with the same relative paths, so ccache already has its objects.
export CCACHE_BASEDIR ?= $(CURDIR)

.PHONY: bench build wheel demo test sanitize fuzz fuzzers engines lint format packages venv

build: $(BUILD)/build.ninja
	cmake --build $(BUILD)

wheel: build $(TOOLS)/installed
	rm -rf dist $(BUILD)/bare-wheel
	CXX="$${CXX:-c++}" CMAKE_CXX_COMPILER_LAUNCHER=ccache \
	  $(TOOLS)/bin/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir $(BUILD)/bare-wheel .
	PATH="$(abspath $(TOOLS))/bin:$$PATH" python scripts/bundle_wheel.py $(BUILD)/bare-wheel/*.whl dist

# Installs the other converters, about 10 GB. CASES lists case directories to use instead of the generated ones.
bench: build venv
	scripts/install-packages time
	$(PYTHON) benchmarks/speed/run.py --work $(BUILD)/bench $(CASES)

demo: build venv
	$(PYTHON) examples/detector.py $(BUILD)/demo/detector.pb
	$(TENSORFERRY) convert $(BUILD)/demo/detector.pb -o $(BUILD)/demo/detector.tflite
	$(TENSORFERRY) convert $(BUILD)/demo/detector.pb -o $(BUILD)/demo/detector.onnx --target tensorrt

test: wheel venv $(OLD_VENV)/installed
	-scripts/install-packages chromium libvulkan1  # For the HTML report and the GPU delegate. Ubuntu has no chromium.
	$(PYTHON) -m pip install --quiet --no-deps --force-reinstall dist/*.whl
	cmake --build $(BUILD) --target unit_tests
	$(BUILD)/bin/unit_tests --gtest_brief=1
	TENSORFERRY=$(abspath $(TENSORFERRY)) TENSORFERRY_OLD_PYTHON=$$(cat $(OLD_VENV)/installed) \
	  $(PYTHON) -m pytest -q --numprocesses auto

# The unit tests, and the fuzzers' regression inputs, under ASan and UBSan.
sanitize: build-sanitize/build.ninja
	cmake --build build-sanitize --target unit_tests fuzzers
	build-sanitize/bin/unit_tests --gtest_brief=1
	for directory in tests/fuzz/findings/*; do build-sanitize/bin/fuzz_$${directory##*/} $$directory/* || exit 1; done

fuzz: $(READERS:%=fuzz-%)

fuzz-%: fuzzers venv
	[ -d build-fuzz/corpus/$* ] || $(PYTHON) tests/fuzz/seeds.py $* build-fuzz/corpus/$*
	tests/fuzz/run build-fuzz $* $(FUZZ_SECONDS)

fuzzers: build-fuzz/build.ninja
	cmake --build build-fuzz --target fuzzers

build-sanitize/build.ninja build-fuzz/build.ninja: build-%/build.ninja: | packages
	scripts/install-packages clang-22 libclang-rt-22-dev libomp-22-dev
	cmake -S . -B $(@D) -G Ninja -DCMAKE_BUILD_TYPE=$* -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_CXX_COMPILER_LAUNCHER=ccache

# Optional, since NVIDIA's builder is a large download with a separate license. See docs/tensorrt.md for CORPUS.
engines: build venv
	$(PYTHON) -m pip install --quiet --disable-pip-version-check tensorrt-rtx
	TENSORFERRY=$(abspath $(TENSORFERRY)) CORPUS=$(CORPUS) $(PYTHON) -m pytest -q --numprocesses auto tests/runtime/test_tensorrt_*.py

lint: build build-wheel/compile_commands.json venv
	scripts/install-packages clang-format-22 clang-tidy-22 libomp-22-dev
	clang-format-22 --dry-run --Werror $(CXX_FILES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) scripts/check_layers.py
	clang-tidy-22 -p build-wheel --quiet python/native.cc
	echo $(filter-out python/%,$(filter %.cc,$(CXX_FILES))) | xargs -n 4 -P $$(nproc) clang-tidy-22 -p $(BUILD) --quiet

build-wheel/compile_commands.json:
	$(MAKE) wheel

format: venv
	scripts/install-packages clang-format-22
	clang-format-22 -i $(CXX_FILES)
	$(PYTHON) -m ruff format

packages:
	@scripts/install-packages $$(cat scripts/packages.txt)

$(BUILD)/build.ninja: | packages
	cmake -S . -B $(BUILD) -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache

venv: $(VENV)/installed

$(VENV)/installed: tests/requirements.txt tests/requirements-alone.txt | packages
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-compile -r $<
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --no-compile -r tests/requirements-alone.txt
	touch $@

# The oldest supported TFLite runtime. The stamp file holds its Python's path, or is empty if the platform has no wheel.
$(OLD_VENV)/installed: tests/old-requirements.txt | packages
	python3 -m venv $(OLD_VENV)
	$(OLD_VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -r $<
	$(OLD_VENV)/bin/python -c 'import importlib.util as u, sys; print(sys.executable if u.find_spec("tflite_runtime") else "")' > $@

$(TOOLS)/installed: | packages
	python3 -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet auditwheel==6.8.2 nanobind==3.1.0 patchelf==0.19.3.0 scikit-build-core==1.2.1
	touch $@
