"""`skip_padding` on the graphs that exporters, optimizers and quantizers write, and in the commands."""

import logging

import numpy as np
import onnx
import pytest
from tools.command_line import call, model_of

import nnopt
from nnopt.dialects import nn

SKIPPING = nnopt.Settings(skip_padding=True)
MASK = np.array([[1] * 7, [1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 1], [1, 0, 1, 1, 0, 0, 1], [0] * 7])
X = np.random.default_rng(0).normal(size=(*MASK.shape, 8)).astype(np.float32)


def skipped(source, feeds, caplog):
    """Checks the values, and gives what the log says. The first output is for each token."""
    with caplog.at_level(logging.INFO, "nnopt.padding"):
        module = nnopt.optimize(source, SKIPPING)
    tokens, *others = nnopt.evaluate(source, feeds)
    for got, expected in zip(nnopt.evaluate(module, feeds), [tokens * MASK[..., None], *others], strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    return "\n".join(record.message for record in caplog.records if record.name == "nnopt.padding")


def fused(after="y = MatMul(a, out)"):
    return model_of(
        f"""g (float[b, n, 8] x, int32[b, n] mask) => (float[b, n, 8] y) {{
            a = com.microsoft.Attention<num_heads = 2, mask_filter_value = -1e9>(x, w, bias, mask)
            {after}
        }}""",
        w=(8, 24),
        bias=(24,),
        out=(8, 8),
        filters=(8, 8, 3),
        scale=np.float32(0.03),
    )


@pytest.mark.parametrize(
    "after, message",
    [
        ("y = MatMul(a, out)", "5 of 5 products"),
        ("q = QuantizeLinear(a, scale) d = DequantizeLinear(q, scale) y = MatMul(d, out)", "5 of 5 products"),
        (
            "q, s, z = DynamicQuantizeLinear(a) d = DequantizeLinear(q, s, z) y = MatMul(d, out)",
            "2 cannot, since ops such as the reduce_m",
        ),
        (
            """t = Transpose<perm = [0, 2, 1]>(a) c = Conv<pads = [1, 1]>(t, filters)
            u = Transpose<perm = [0, 2, 1]>(c) s = Add(u, a) y = MatMul(s, out)""",
            "the conv of node 'make_c' read all positions",
        ),
    ],
    ids=["fused", "static scale", "dynamic scale", "convolution"],
)
def test_the_log_says_what_was_skipped(after, message, caplog):
    assert message in skipped(fused(after), {"x": X, "mask": MASK.astype(np.int32)}, caplog)


def test_a_model_without_a_mask_stays_as_it_is(caplog):
    module = nnopt.build(lambda x: nn.attention(x, x, x, 0, 1.0), x=("float32", X.shape))
    with caplog.at_level(logging.INFO, "nnopt.padding"):
        assert len(nn.ops_of(nn.entry_of(nnopt.optimize(module, SKIPPING)).body.block)) == 2
    assert "nothing is skipped" in caplog.text


def test_the_commands(tmp_path):
    onnx.save(fused(), file := tmp_path / "model.onnx")
    np.savez(inputs := tmp_path / "inputs.npz", x=X, mask=MASK.astype(np.int32))
    options = file, "--skip-padding", "--inputs", inputs
    assert f"they work on {MASK.sum()} tokens" in call("profile", *options, "--seconds", 0).out
    assert call("optimize", *options, "-o", tmp_path / "packed.mlir").code == 0
    assert "ONNX cannot say" in call("optimize", *options, "-o", tmp_path / "packed.onnx").err


@pytest.mark.slow
def test_check_allows_the_zeros(tmp_path):
    onnx.save(fused(), file := tmp_path / "model.onnx")
    np.savez(inputs := tmp_path / "inputs.npz", x=X, mask=MASK.astype(np.int32))
    outcome = call("check", file, "--skip-padding", "--inputs", inputs, "--tolerance", 1e-4)
    assert outcome.code == 0 and "skipped padding" in outcome.out


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["torchscript", "dynamo", "program"])
def test_bert_from_each_exporter(way, tmp_path, caplog):
    """Its pooler reads the first position, which some rows hide."""
    import torch
    import transformers

    class Bert(transformers.BertModel):
        def forward(self, words, shown):
            return tuple(super().forward(input_ids=words, attention_mask=shown).values())

    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    net = Bert(transformers.BertConfig(**sizes, intermediate_size=24, initializer_range=0.3)).eval()
    feeds = {"words": np.random.default_rng(0).integers(50, size=MASK.shape), "shown": MASK}
    example, source = tuple(map(torch.from_numpy, feeds.values())), tmp_path / "bert.onnx"
    if way == "program":
        source = torch.export.export(net, example)
    else:
        axes = {name: {0: "rows", 1: "n"} for name in feeds}
        options = {"dynamic_shapes": axes, "verbose": False} if way == "dynamo" else {"dynamic_axes": axes}
        torch.onnx.export(net, example, source, input_names=list(feeds), dynamo=way == "dynamo", **options)
    assert skipped(source, feeds, caplog).endswith("7 of 7 products skip the padding")
