"""`nnopt`: the arguments of each verb. What the verbs print is in `verbs`, and their work in `nnopt.inspection`."""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from nnopt.core.settings import NARROW_WEIGHTS, PRECISIONS, Settings
from nnopt.core.target import PRESETS
from nnopt.tools import command

EXAMPLES = """
    nnopt run model.onnx --inputs inputs.npz -o outputs.npz
    nnopt bench model.onnx --compare onnxruntime
    nnopt check model.onnx
    nnopt report model.onnx -o report.html
    nnopt build model.onnx -o model.nnopt
    nnopt chat model.gguf
    nnopt profile --help
"""
EXIT_CODES = "exit codes: 0 done, 1 an error, 2 bad arguments, 3 a check failed, 130 interrupted"

_EXAMPLE_USES = {
    "optimize": "to check the result on",
    "quantize": "with the samples along the first axis",
    "build": "for a model that needs a call to be compiled",
}
"""What the verbs that draw no random inputs do with those that are given."""
SETTINGS_HELP = {
    "optimize": "rewrite nothing",
    "force_bias_through_conv": "move a bias through a padded convolution",
    "fuse_layernorm": "do not recognise layer norm",
    "div_to_mul": "keep divisions by constants",
    "fast_math": "also apply the rules that assume finite values",
    "winograd": "do not use Winograd convolution",
    "skip_padding": "do no work on the positions that an attention mask hides, and give zeros there",
    "exact_activations": "never round activations to 8 bits, even where the file allows it",
}


def _number(text: str, is_allowed: Callable[[float], bool], expected: str) -> float:
    with suppress(ValueError):
        if is_allowed(float(text)):
            return float(text)
    raise argparse.ArgumentTypeError(f"expected {expected}, got '{text}'")


def _amount(text: str) -> float:
    return _number(text, lambda value: 0 <= value < math.inf, "a number, 0 or more")


def _tolerance(text: str) -> float:
    return _number(text, lambda value: 0 < value < math.inf, "a positive number, such as 0.02")


def _share(text: str) -> float:
    return _number(text, lambda value: 0 <= value <= 1, "a number from 0 to 1")


def _add_model_options(parser: argparse.ArgumentParser, verb: str) -> None:
    parser.add_argument("model", type=Path, help="an ONNX or MLIR file, a checkpoint, or - for standard input")
    group = parser.add_argument_group("inputs")
    purpose = _EXAMPLE_USES.get(verb, "(default: random ones)")
    help = f"arrays by input name, or one in a .npy {purpose}"
    group.add_argument("--inputs", type=Path, required=verb == "quantize", metavar="FILE.npz", help=help)
    if verb not in _EXAMPLE_USES:
        group.add_argument(
            "--seed", type=command.count, default=0, metavar="N", help="for the random inputs (default: 0)"
        )
    command.add_shape_option(group)

    add = parser.add_argument_group("compiling").add_argument
    threads = "to tune for; it runs on any number" if verb == "build" else "(default: as many as this process has CPUs)"
    add("--threads", type=command.positive, metavar="N", help=threads)
    add("--trusted", action="store_true", help="run the model even if it is a built file or lowered IR: native code")
    for setting in fields(Settings):
        if isinstance(setting.default, bool):
            action = "store_false" if setting.default else "store_true"
            add(command.flag_of(setting), dest=setting.name, action=action, help=SETTINGS_HELP.get(setting.name))
    add("--weights", choices=NARROW_WEIGHTS, help="narrow the large float weights of products and tables")
    add("--precision", choices=PRECISIONS, help="let products round their operands, to gain speed")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--disable-rule", dest="disabled_rules", metavar="NAME", help="may be repeated", **repeated)
    add("--rules", type=Path, metavar="FILE.py", help="run this file, and add the rules and passes in it", **repeated)


def _add_chat(verbs: Any) -> None:
    examples = """nnopt chat HuggingFaceTB/SmolLM2-135M-Instruct
        nnopt chat model.gguf --temperature 0 --system 'Answer in one sentence.'"""
    about = command.help_of("Talk to a language model. Each line of standard input is a turn.", examples)
    parser = verbs.add_parser("chat", help="talk to a language model", usage="nnopt chat MODEL [options]", **about)
    add = parser.add_argument
    add("model", help="a GGUF file, a folder with config.json and safetensors, or a model's name on the hub")
    add("--system", metavar="TEXT", help="instructions that come before the first turn")
    add("--max-tokens", type=command.positive, metavar="N", help="the most in one answer (default: no limit)")
    add("--temperature", type=_amount, metavar="T", help="0 takes the likeliest token (default: 0.7)")
    add("--top-k", type=command.count, metavar="K", help="choose among the K likeliest tokens (default: all)")
    help = "choose among the likeliest with this probability in all (default: 1)"
    add("--top-p", type=_share, metavar="P", help=help)
    help = "drop those below this share of the likeliest (default: 0.05)"
    add("--min-p", type=_share, default=0.05, metavar="P", help=help)
    add("--seed", type=command.count, metavar="N", help="for the same answers each time")
    add("--stop", action="append", metavar="TEXT", help="end an answer before this text; may be repeated")
    add("--threads", type=command.positive, metavar="N", help="(default: as many as this process has CPUs)")
    add("--weights", choices=NARROW_WEIGHTS, help="narrow the large float weights of products and tables")


def build_parser() -> argparse.ArgumentParser:
    parser = command.new_parser("nnopt", "Run, measure, explain, export and ship a model.", EXAMPLES)
    parser.epilog = f"{parser.epilog}\n\n{EXIT_CODES}"
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def verb(name: str, summary: str, examples: str, *, seconds: float | None = None) -> argparse.ArgumentParser:
        own = verbs.add_parser(name, help=summary, **command.help_of(f"{summary[0].upper()}{summary[1:]}.", examples))
        own.add_argument("--json", action="store_true", help="print JSON, not tables")
        if seconds is not None:
            help = f"how long to measure for (default: {seconds:g})"
            own.add_argument("--seconds", type=_amount, default=seconds, metavar="S", help=help)
        if name != "cache":
            output = " -o FILE" if name in ("report", "optimize", "build") else ""
            own.usage = f"nnopt {name} MODEL{output} [options]"
            _add_model_options(own, name)
        if name in ("bench", "profile"):
            help = "measure a decoder's step: one token after N, in a stream"
            own.add_argument("--past", type=command.count, metavar="N", help=help)
        return own

    add = verb(
        "run",
        "run a model and summarise its outputs",
        """nnopt run model.onnx --shape x=1x3x224x224
        nnopt run model.onnx --inputs inputs.npz -o outputs.npz""",
    ).add_argument
    add("-o", "--output", type=Path, metavar="FILE.npz", help="save the outputs")
    add("--no-cache", dest="cache", action="store_false", help="neither read nor write the cache of compiled models")

    add = verb(
        "bench",
        "measure compile time, latency, throughput and memory",
        """nnopt bench model.onnx --threads 1
        nnopt bench model.onnx --compare onnxruntime --json""",
        seconds=3,
    ).add_argument
    add("--compare", choices=["onnxruntime"], help="time this engine too, if it is installed")
    add("-o", "--output", type=Path, metavar="FILE.json", help="save the figures, as --json gives them")

    add = verb(
        "profile",
        "time each kernel, and name the source nodes in it",
        """nnopt profile model.onnx --top 10
        nnopt profile model.onnx --trace trace.json""",
        seconds=1,
    ).add_argument
    add("--top", type=command.positive, metavar="N", help="list only the slowest kernels (default: all, in order)")
    add("-o", "--output", "--trace", type=Path, metavar="FILE.json", help="a trace for Perfetto or chrome://tracing")

    add = verb(
        "check",
        "compare compiled code with the reference, and find the cause of a difference",
        """nnopt check model.onnx --rules my_rules.py
        nnopt check model.onnx --inputs inputs.npz --expect outputs.npz
        nnopt check model.onnx --inputs inputs.npz --nan""",
    ).add_argument
    add("--expect", type=Path, metavar="FILE.npz", help="compare with these arrays, by output name")
    add("--tolerance", type=_amount, metavar="T", help="as a share of an output's largest magnitude (default: 1e-4)")
    add("--nan", action="store_true", help="fail if any node produces a NaN, and name the first")
    add("-o", "--output", type=Path, metavar="FILE.mlir", help="for a reproducer (default: MODEL.repro.mlir, here)")

    add = verb(
        "report",
        "write one HTML page with the graphs, the rules, the profile and the IR",
        "nnopt report model.onnx -o report.html",
        seconds=1,
    ).add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE.html", help="the page to write")

    add = verb(
        "optimize",
        "simplify an ONNX model and write it back as ONNX",
        """nnopt optimize model.onnx -o small.onnx
        nnopt optimize model.onnx -o small.onnx --shape x=1x3x224x224""",
    ).add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="a .onnx file, or .mlir for nnopt's own text")

    quantize = verb(
        "quantize",
        "make an 8-bit ONNX model whose outputs stay within a tolerance on your samples",
        "nnopt quantize model.onnx --inputs samples.npz --tolerance 0.02 -o small.onnx",
        seconds=1,
    )
    quantize.usage = "nnopt quantize MODEL --inputs FILE.npz --tolerance T -o FILE.onnx [options]"
    add = quantize.add_argument
    distance = "for each output, the norm of its error over its own norm"
    add("--tolerance", type=_tolerance, required=True, metavar="T", help=distance)
    bits = "7 is faster on an x86 without VNNI, and 8 is more accurate (default: 7 on such a CPU, otherwise 8)"
    add("--weight-bits", type=int, choices=[7, 8], help=bits)
    add("-o", "--output", type=Path, required=True, metavar="FILE.onnx", help="the model to write")

    add = verb(
        "build",
        "compile a model into one file that starts at once, or into a library for C",
        """nnopt build model.onnx -o model.nnopt --target avx2 --target avx512-vnni
        nnopt build model.onnx -o libmodel.so
        nnopt build model.onnx -o model.o --target neon""",
    ).add_argument
    kinds = "a .nnopt file; or a .so, .dylib, .dll, .o or .obj, which gets a header beside it"
    add("-o", "--output", type=Path, required=True, metavar="FILE", help=kinds)
    cpus = f"one of {', '.join(PRESETS)}, with -linux, -macos or -windows for another system (default: this machine's)"
    add("--target", action="append", default=[], metavar="T", help=f"{cpus}; may be repeated for a .nnopt file")

    _add_chat(verbs)
    add = verb("cache", "show or clear the cache of compiled models", "nnopt cache\nnnopt cache --clear").add_argument
    add("--clear", action="store_true", help="remove every entry")
    return parser


def _run(options: argparse.Namespace) -> int:
    if options.verb == "chat":
        from nnopt.tools.chat import chat

        return chat(options)

    from nnopt.tools import verbs  # after the arguments, so that --help is instant

    if options.verb == "cache":
        return verbs.cache(options)
    with verbs.subject_of(options) as subject:
        return getattr(verbs, options.verb)(options, subject)


def main(argv: Sequence[str] | None = None) -> int:
    return command.run_command(build_parser(), argv, _run)


if __name__ == "__main__":
    sys.exit(main())
