"""ONNX Runtime's mixtures of experts, against its CPU kernels."""

import numpy as np
import pytest
from onnx_models import Fed, agree, floats, one_node

import nnopt
from nnopt.core import dtypes
from nnopt.dialects import nn

RNG = np.random.default_rng(0)
EXPERTS, HIDDEN, INNER = 5, 96, 64
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


def f(*shape):
    return floats(RNG, *shape)


def mixture(op, *weights, tokens=(2, 7), **attributes):
    logits = f(int(np.prod(tokens)), EXPERTS)
    logits[0] = 1
    return one_node(op, [Fed(f(*tokens, HIDDEN)), Fed(logits), *weights], domain="com.microsoft", **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation_type": "relu"},
        {"activation_type": "gelu", "k": 2},
        {"activation_type": "silu", "k": 3, "normalize_routing_weights": 1},
        {**SWIGLU, "k": 2, "activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7},
    ],
    ids=lambda attributes: attributes["activation_type"],
)
def test_float_experts(attributes):
    outputs = INNER * (1 + attributes.get("swiglu_fusion", 0))
    weights = f(EXPERTS, outputs, HIDDEN) / 8, f(EXPERTS, outputs), f(EXPERTS, HIDDEN, INNER) / 8, f(EXPERTS, HIDDEN)
    agree(*mixture("MoE", *weights, **attributes))


def quantized(bits, block, has_zeros, rows, terms):
    blocks = (terms // block,) if block else ()
    scales = f(EXPERTS, rows, *blocks) / 2**bits / 4
    zeros = RNG.integers(0, 256, (*scales.shape[:-1], -(-scales.shape[-1] * bits // 8)), np.uint8)
    return RNG.integers(0, 256, (EXPERTS, rows, terms * bits // 8), np.uint8), scales, zeros if has_zeros else None


def quantized_mixture(bits, block, has_zeros, *others, **attributes):
    *first, first_zeros = quantized(bits, block, has_zeros, 2 * INNER, HIDDEN)
    *second, second_zeros = quantized(bits, block, has_zeros, HIDDEN, INNER)
    weights = *first, f(EXPERTS, 2 * INNER), *second, None, None, None, None, first_zeros, second_zeros, None, *others
    attributes |= {"block_size": block} if block else {}
    return mixture("QMoE", *weights, k=2, expert_weight_bits=bits, **SWIGLU, **attributes)


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"), [(4, 32, False), (4, 16, True), (4, 0, True), (8, 0, False), (2, 0, True)]
)
def test_quantized_experts(bits, block, has_zeros):
    agree(*quantized_mixture(bits, block, has_zeros))


@pytest.mark.parametrize("normalize", [0, 1])
def test_the_shares_may_come_from_weights_of_their_own(normalize):
    shares = Fed(np.abs(f(14, EXPERTS)) + 0.1)
    agree(*quantized_mixture(4, 32, False, shares, normalize_routing_weights=normalize), compiled=False)


@pytest.mark.parametrize("exact", [False, True])
def test_large_experts_stay_narrow_and_round_only_if_they_may(exact):
    module = nnopt.load(quantized_mixture(4, 32, True, accuracy_level=4)[0])
    nnopt.Optimizer.declutter().optimize(module)
    nnopt.Optimizer.codegen(nnopt.Settings(exact_activations=exact), "avx2").optimize(module)
    products = [op.operator for op in module.walk() if isinstance(op, nn.Op) and isinstance(op.operator, nn.Stored)]
    assert products[0] == nn.NarrowExperts(4, 32, coarse=not exact, experts=EXPERTS)


def test_what_the_cpu_kernels_lack_is_refused():
    weights = f(EXPERTS, INNER, HIDDEN), None, f(EXPERTS, HIDDEN, INNER), None, f(EXPERTS, INNER, HIDDEN)
    with pytest.raises(nnopt.Error, match="third layer"):
        nnopt.load(mixture("MoE", *weights, activation_type="silu")[0])


@pytest.mark.parametrize(("kind", "stored", "distance"), [("float16", "f16", 2e-3), ("int8", "i32", 3e-2)])
def test_float_experts_can_be_narrowed(kind, stored, distance):
    model, feeds = mixture("MoE", f(EXPERTS, 128, HIDDEN), None, f(EXPERTS, HIDDEN, 128), activation_type="relu")
    module, settings = nnopt.load(model), nnopt.Settings(weights=kind)
    (exact,), (narrow,) = nnopt.evaluate(module, feeds), nnopt.compile(model, settings=settings, cache=False).run(feeds)
    assert 0 < np.abs(narrow - exact).max() < distance * np.abs(exact).max()
    for optimizer in nnopt.Optimizer.declutter(settings), nnopt.Optimizer.codegen(settings, "avx2"):
        optimizer.optimize(module)
    constants = [nn.constant_of(op.results[0]) for op in nn.ops_of(nn.entry_of(module).body.block, nn.Constant)]
    assert {dtypes.spelling(array.dtype) for array in constants if array.size > 10_000} == {stored}
