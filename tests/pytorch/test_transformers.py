"""PyTorch's stock transformer layers and transformers' mixtures of experts are imported whole."""

import pytest
import torch
from pytorch.compiling import Calls
from torch import nn

import nnopt
from nnopt.frontends.aten.decompositions import decompositions

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("models")]


def randomized(module):
    for weight in module.parameters():
        weight.normal_(0, 0.3)
    return module.eval()


def exported(module, *inputs, **options):
    """An exported program leaves no op to PyTorch. The result is the model, and the names of the ops in it."""
    program = torch.export.export(module, inputs, **options)
    ops = {str(node.target) for node in program.run_decompositions(decompositions()).graph.nodes}
    return nnopt.compile(program), ops


def agree(model, module, *inputs):
    got = [
        torch.from_numpy(each)
        for each in model.run(dict(zip((port.name for port in model.inputs), (x.numpy() for x in inputs))))
    ]
    torch.testing.assert_close(got, list(module(*inputs)), rtol=1e-4, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
def test_the_encoder_layer(activation, norm_first):
    layer = randomized(nn.TransformerEncoderLayer(12, 2, 20, 0, activation, batch_first=True, norm_first=norm_first))

    def function(x, padding, causal):
        return layer(x), layer(x, src_key_padding_mask=padding), layer(x, causal, padding)

    fast = torch.compile(function, backend="nnopt", fullgraph=True, dynamic=True)
    for batch, length in (3, 5), (4, 4):
        padding = torch.arange(length) >= torch.arange(batch)[:, None] * 2
        inputs = torch.randn(batch, length, 12), padding, torch.ones(length, length, dtype=torch.bool).triu(1)
        torch.testing.assert_close(fast(*inputs), function(*inputs), rtol=1e-4, atol=1e-5, equal_nan=True)


def test_the_fused_multi_head_attention():
    layer = randomized(nn.MultiheadAttention(12, 2, batch_first=True))

    def function(x, y, padding):
        weights = layer.in_proj_weight, layer.in_proj_bias, layer.out_proj.weight, layer.out_proj.bias
        averaged = torch._native_multi_head_attention(x, x, x, 12, 2, *weights, padding, True, True, 1)
        return *averaged, *torch._native_multi_head_attention(x, y, -y, 12, 2, *weights, None, True, False)

    inputs = torch.randn(3, 5, 12), torch.randn(3, 5, 12), torch.arange(5) > torch.arange(3)[:, None]
    model, ops = exported(module := Calls(function, layer), *inputs)
    assert "aten._native_multi_head_attention.default" in ops
    agree(model, module, *inputs)


def test_a_whole_transformer():
    net = randomized(nn.Transformer(12, 2, 1, 1, 20, batch_first=True))
    module = Calls(lambda x, y: [net(x, y, tgt_mask=net.generate_square_subsequent_mask(4), tgt_is_causal=True)], net)
    inputs = torch.randn(2, 5, 12), torch.randn(2, 4, 12)
    agree(exported(module, *inputs)[0], module, *inputs)


def test_products_of_groups_of_rows():
    def function(x, w, ends):
        return torch._grouped_mm(x, w.mT, ends)

    fast = torch.compile(function, backend="nnopt", fullgraph=True)
    x, w = torch.randn(9, 16).bfloat16(), torch.randn(4, 24, 16).bfloat16()
    for ends in [2, 3, 7, 9], [0, 0, 9, 9], [4, 4, 4, 9]:
        inputs = x, w, torch.tensor(ends, dtype=torch.int32)
        torch.testing.assert_close(fast(*inputs), function(*inputs))


def test_a_mixture_of_experts():
    import transformers  # it is slow to import

    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=2, num_key_value_heads=1, use_cache=False)
    net = randomized(transformers.MixtralForCausalLM(config))
    module, shapes = Calls(lambda ids: [net(ids).logits], net), (({1: torch.export.Dim.DYNAMIC},),)
    model, ops = exported(module, torch.randint(50, (1, 9)), dynamic_shapes=shapes)
    assert any("grouped_mm" in name for name in ops)
    for length in 2, 19:
        ids = torch.randint(50, (1, length))
        torch.testing.assert_close(torch.from_numpy(model(ids.numpy())), net(ids).logits, rtol=1e-4, atol=1e-5)
