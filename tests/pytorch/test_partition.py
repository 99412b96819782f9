"""PyTorch runs what nnopt lacks or refuses, and nnopt runs the rest."""

import pytest
import torch
import torch.nn.functional as F
from pytorch.compiling import compiled, same
from torch import nn

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("models")]

LACKING = "nnopt lacks this op"
CALLS = []


@torch.library.custom_op("nnopt_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    """Its result is not laid out as its trace says."""
    CALLS.append(x.shape)
    return (x * 2).mT.contiguous().mT


@torch.library.custom_op("nnopt_tests::negate", mutates_args=("x",))
def negate(x: torch.Tensor) -> None:
    x.neg_()


doubled.register_fake(lambda x: x.new_empty(x.shape))


def test_the_op_is_logged_once_and_the_rest_is_compiled(caplog):
    def function(x):
        early = doubled(x)
        return doubled(x.tanh()).relu() + doubled(x.sin()) + early

    for _ in range(2):
        CALLS.clear()
        covered = same(compiled(function), function, torch.randn(3, 5))
    assert (covered.left, len(CALLS)) == ({"nnopt_tests.doubled": LACKING}, 6) and covered.calls in (2, 3)
    assert caplog.text.count("nnopt_tests.doubled") == 1


def test_open_sizes_cross_a_cut(models):
    net = nn.Linear(6, 4)

    def function(x):
        y = doubled(net(x).flatten(0, 1))
        return (y + 1).view(*x.shape[:2], 4).softmax(1), y.shape[0] + 1

    fast = compiled(function, dynamic=True)
    for shape in (2, 3, 6), (7, 5, 6), (5, 7, 6):
        assert same(fast, function, torch.randn(shape)).left == {"nnopt_tests.doubled": LACKING}
    assert [model.versions for model in models] == [1, 1]


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_sizes_and_numbers_that_data_decides_cross_a_cut():
    def function(x):
        scale, kept = (x > 0).sum().item(), x[x[:, 0] > 0]
        values = torch.unique_consecutive((doubled(kept) * scale).sign())
        return values * 3 + scale, kept.sum(0), scale

    fast = torch.compile(function, backend="nnopt", fullgraph=True)
    for x in torch.randn(9, 4), torch.randn(9, 4), -torch.ones(9, 4):
        assert same(fast, function, x).calls >= 2


REFUSED = {
    "an argument": lambda x: torch.add(torch.complex(x, x), x, alpha=2 + 1j).abs(),
    "a dtype": lambda x: x.exp().to(torch.complex32).to(torch.complex64).view(torch.int16).float().sum(1) * 0,
    "a view": lambda x: (x * 2).view(torch.uint8) + 1,
    "a branch": lambda x: torch.cond(x.sum() > 0, lambda x: doubled(x).contiguous(), torch.cos, (x + 1,)).exp(),
    "a loop": lambda x: torch.while_loop(lambda x: x.sum() < 99, lambda x: (x * 2,), (x.exp(),))[0].log(),
    "a further result": lambda x: torch.embedding_bag(x * 2, torch.tensor([0, 2, 1]), torch.tensor([0, 1]), mode=1)[:3],
    "a sparse tensor": lambda x: torch.ops.aten._to_sparse(x.relu()).to_dense() + 1,
    "a write": lambda x: (negate(y := x.exp()), y + 1)[1],
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_costs_only_its_op(name):
    covered = same(compiled(function := REFUSED[name]), function, torch.randn(3, 4))
    assert covered.calls and (covered.left or name == "a sparse tensor")


@pytest.mark.parametrize("freeze", [False, True])
def test_an_op_with_a_side_effect_has_it(freeze):
    net = nn.Linear(3, 3, bias=False)

    def function(x):
        return torch.linalg.inv(net(x)).tanh() + torch.linalg.solve(x * 2, x.exp())

    fast = compiled(function, freeze=freeze)
    covered = same(fast, function, torch.randn(3, 3) + 4 * torch.eye(3))
    assert covered.calls and covered.left["aten._linalg_check_errors"] == "it has a side effect"
    with pytest.raises(torch.linalg.LinAlgError):
        fast(torch.zeros(3, 3))


def test_frozen_weights_stay_frozen_on_both_sides_of_a_cut(models):
    first, second = nn.Linear(6, 5), nn.Linear(5, 3)

    def function(x):
        return second(doubled(first(x)))

    same(compiled(function, freeze=True), function, torch.randn(4, 6))
    assert [len(model.inputs) for model in models] == [1, 1]


def test_noise_differs_between_equal_pieces():
    def function(x):
        first = doubled(F.dropout(x))
        return first, doubled(F.dropout(doubled(first) * 0 + 1)), doubled(F.dropout(doubled(first * 1) * 0 + 1))

    results = compiled(function)(torch.ones(30, 20))
    assert len({tuple(each.flatten().tolist()) for each in results}) == 3
