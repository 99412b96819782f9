# Each target makes the virtual environment that it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3

export ORT_DISABLE_TELEMETRY := 1

DEV := $(CURDIR)/.venv/bin

.PHONY: demo test lint bench bench-precision bench-shapes bench-architectures bench-published bench-conversations bench-decode bench-checkpoints bench-serving bench-compiling bench-shipping bench-libraries bench-torch bench-jax bench-scans clean

demo: .venv-demo/installed
	.venv-demo/bin/python examples/demo.py

test: .venv/installed
	PATH="$(DEV):$$PATH" lit -s tests/filecheck
	PATH="$(DEV):$$PATH" pytest -q -n auto --maxprocesses 8

lint: .venv/installed
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy
	.venv/bin/lint-imports

# These download and export their models first, into build/.
bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/zoo.py build/zoo
	.venv-bench/bin/python benchmarks/race.py build/zoo --json build/two_threads.json
	.venv-bench/bin/python benchmarks/race.py build/zoo --threads 1 --json build/one_thread.json
	.venv-bench/bin/python benchmarks/many_cores.py build/zoo --threads 64
	.venv-bench/bin/python benchmarks/chart.py build/two_threads.json build/one_thread.json build/performance.svg

bench-precision: .venv-bench/installed
	.venv-bench/bin/python benchmarks/zoo.py build/zoo minilm128 vit distilgpt2 whisper_encoder resnet50
	.venv-bench/bin/python benchmarks/precision.py build/zoo --json build/precision.json
	.venv-bench/bin/python benchmarks/precision_chart.py build/precision.json build/precision.svg

bench-shapes: .venv-bench/installed
	.venv-bench/bin/python benchmarks/odd_shapes.py build/odd_shapes
	.venv-bench/bin/python benchmarks/race.py build/odd_shapes
	.venv-bench/bin/python benchmarks/layers.py

# No two engines agree on a quantized model to more than a few percent.
QUANTIZED_MODELS := minilm_int8 resnet50_qdq
FLOAT_MODELS := dinov2 efficientnet kokoro_durations piper_vocoder smollm2 t5_encoder unet wav2vec2 whisper_decoder

bench-architectures: .venv-bench/installed
	.venv-bench/bin/python benchmarks/architectures.py build/architectures
	.venv-bench/bin/python benchmarks/race.py build/architectures $(FLOAT_MODELS)
	.venv-bench/bin/python benchmarks/race.py build/architectures $(QUANTIZED_MODELS) --tolerance 0.1

bench-published: .venv-bench/installed
	.venv-bench/bin/python benchmarks/published.py build/published

bench-checkpoints: .venv-bench/installed
	.venv-bench/bin/python benchmarks/checkpoint_files.py build/checkpoints
	.venv-bench/bin/python benchmarks/checkpoints.py build/checkpoints
	.venv-bench/bin/python benchmarks/loading.py build/checkpoints/*.gguf --llama-bench build/checkpoints/llama.cpp/build/bin/llama-bench
	.venv-bench/bin/python benchmarks/checkpoints.py build/checkpoints smollm-Q8_0 --text docs/numerics.md

bench-conversations: .venv-bench/installed
	.venv-bench/bin/python benchmarks/checkpoint_files.py build/checkpoints llama_1b
	.venv-bench/bin/python benchmarks/conversations.py build/checkpoints/llama_1b-Q4_K_M.gguf --peer build/checkpoints/llama.cpp/build/bin/llama-batched-bench

bench-decode: .venv-bench/installed
	.venv-bench/bin/python benchmarks/published.py build/published smollm_int4 smollm_fp32
	.venv-bench/bin/python benchmarks/decoders.py build/decoders
	for model in build/published/smollm*.onnx build/decoders/*.onnx; do .venv-bench/bin/python benchmarks/decode.py $$model; done
	.venv-bench/bin/python benchmarks/decode.py build/published/smollm_int4.onnx --text docs/numerics.md

bench-serving: .venv-bench/installed
	.venv-bench/bin/python benchmarks/zoo.py build/zoo mlp minilm16 resnet50
	test -e build/zoo/decoder.onnx || .venv-bench/bin/python benchmarks/export_decoder.py build/zoo/decoder.onnx
	.venv-bench/bin/python benchmarks/serving.py build/zoo
	.venv-bench/bin/python benchmarks/stability.py build/zoo

REAL_MODELS := resnet18 resnet50 mobilenetv2 minilm16 minilm128 vit distilgpt2 whisper_encoder

bench-compiling: .venv-bench/installed
	.venv-bench/bin/python benchmarks/zoo.py build/zoo $(REAL_MODELS)
	.venv-bench/bin/python benchmarks/compiling.py build/zoo $(REAL_MODELS) --twin

bench-shipping: .venv-bench/installed
	.venv-bench/bin/python benchmarks/zoo.py build/zoo resnet50 minilm128 kws
	.venv-bench/bin/python benchmarks/published.py build/published smollm_int4
	.venv-bench/bin/python benchmarks/shipping.py build/zoo/resnet50.onnx build/zoo/minilm128.onnx build/published/smollm_int4.onnx build/zoo/kws.onnx

bench-libraries: .venv-libraries/installed
	.venv-libraries/bin/python benchmarks/libraries.py build/libraries

bench-torch: .venv-bench/installed
	.venv-bench/bin/python benchmarks/torch_compile.py

bench-scans: .venv-bench/installed
	.venv-bench/bin/python benchmarks/scans.py

bench-jax: .venv-bench/installed
	.venv-bench/bin/python benchmarks/from_jax.py
	.venv-bench/bin/python benchmarks/from_jax.py --threads 1

clean:
	rm -rf .venv .venv-demo .venv-bench .venv-libraries build dist

# $(call environment,FOLDER,EXTRAS)
define environment
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nnopt needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(1)
	$(1)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.$(2)'
endef

.venv-demo/installed: pyproject.toml
	$(call environment,.venv-demo,)
	@touch $@

.venv/installed: pyproject.toml
	$(call environment,.venv,[dev])
	@touch $@

# Optimum needs an older transformers than the other benchmarks.
.venv-libraries/installed: pyproject.toml
	$(call environment,.venv-libraries,[libraries])
	@touch $@

# OpenVINO runs without its telemetry.
.venv-bench/installed: pyproject.toml
	$(call environment,.venv-bench,[bench])
	.venv-bench/bin/python -m pip uninstall --quiet --yes openvino-telemetry
	@touch $@
