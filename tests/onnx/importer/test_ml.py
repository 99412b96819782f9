"""The ops of ai.onnx.ml, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_models import Fed, agree, floats, one_node, onnx_reference, peer

import nnopt

RNG = np.random.default_rng(0)
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def f(*shape):
    return floats(RNG, *shape)


def numbers(*shape):
    return f(*shape).ravel().tolist()


def check(op, *inputs, outputs=1, version=3, **attributes):
    agree(*one_node(op, inputs, f"ai.onnx.ml:{version}", outputs, **attributes))


def features(rows=150, dtype=np.float32):
    """On the thresholds and between them, with both zeros and missing values."""
    values = [-1, -0.5, -0.0, 0, 0.25, 0.5, 1, *([np.nan, np.inf, -np.inf] if np.dtype(dtype).kind == "f" else [])]
    return Fed(RNG.choice(values, (rows, 5)).astype(dtype))


def trees(prefix, targets_of, weight=RNG.normal, count=6):
    """Random ones, in the old form. `targets_of(tree)` are those that its leaves vote for."""
    nodes, votes = [], []

    def grow(tree, ids, depth):
        own = next(ids)
        nodes.append(node := [tree, own, "LEAF", 0, 0.0, 0, 0, 0])
        if depth and RNG.random() < 0.8:
            node[2:6] = str(RNG.choice(MODES)), RNG.integers(5), RNG.choice([-0.5, 0.0, 0.5]), RNG.integers(2)
            node[6:] = grow(tree, ids, depth - 1), grow(tree, ids, depth - 1)
        else:
            votes.extend([tree, own, target, weight()] for target in targets_of(tree))
        return own

    for tree in range(count):
        grow(tree, iter(range(999)), 5)
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    given = {f"nodes_{name}": column for name, column in zip(names.split(), zip(*nodes))}
    return given | {
        f"{prefix}_{name}": column for name, column in zip(["treeids", "nodeids", "ids", "weights"], zip(*votes))
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(
    "targets_of", [lambda tree: [0, 1 + tree % 2], lambda tree: [min(tree, 2)]], ids=["forest", "boosted"]
)
def test_tree_regressor(targets_of, aggregate, dtype):
    given = trees("target", targets_of) | {"n_targets": 3, "base_values": numbers(3), "aggregate_function": aggregate}
    check("TreeEnsembleRegressor", features(dtype=dtype), **given)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets_of", [lambda _: range(3), lambda tree: [tree % 3]], ids=["forest", "boosted"])
def test_tree_classifier(targets_of, transform):
    given = trees("class", targets_of) | {"classlabels_int64s": [7, -1, 3], "post_transform": transform}
    check("TreeEnsembleClassifier", features(), outputs=2, base_values=numbers(3), **given)
    check("TreeEnsembleClassifier", features(1, np.int64), outputs=2, **given)


@pytest.mark.parametrize(
    ("weight", "options"),
    [
        (lambda: RNG.random() / 6, {}),
        (RNG.normal, {}),
        (RNG.normal, {"post_transform": "LOGISTIC"}),
        (RNG.normal, {"post_transform": "LOGISTIC", "base_values": [0.3]}),
    ],
)
def test_two_classes_share_one_score(weight, options):
    given = trees("class", lambda _: [0], weight)
    check("TreeEnsembleClassifier", features(), outputs=2, classlabels_int64s=[4, 9], **given, **options)


def stump(votes, **options):
    """A classifier of the labels 4 and 9, and a row for each of its leaves 1 and 2. A vote is (leaf, class, weight)."""
    given = {"nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"]}
    given |= {"nodes_featureids": [0] * 3, "nodes_values": [0.0] * 3, "classlabels_int64s": [4, 9]}
    given |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "class_treeids": [0] * len(votes)}
    given |= dict(zip(["class_nodeids", "class_ids", "class_weights"], zip(*votes)))
    return one_node("TreeEnsembleClassifier", [Fed(np.float32([[-1], [1]]))], "ai.onnx.ml:3", 2, **given, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"post_transform": "LOGISTIC"},
        {"base_values": [0.15, 0.4]},
        {"base_values": [-0.4, 3.0], "post_transform": "LOGISTIC"},
    ],
)
def test_a_shared_score_where_onnx_runtime_contradicts_itself(options):
    agree(*stump([(1, 0, 0.2), (2, 0, 0.7)], **options), oracle=onnx_reference)


@pytest.mark.parametrize("weight", [0.2, -0.2])
def test_votes_for_the_second_class_alone(weight):
    agree(*stump([(1, 1, weight), (2, 1, 0.7)]))


@pytest.mark.parametrize(
    ("base", "scores"), [([0.5, 0.25], [[1.25, 0.5], [0.5, 1]]), ([0.5], [[1.25, 0.25], [0.5, 0.75]])]
)
def test_each_of_two_classes_gets_its_own_base_value(base, scores):
    labels, got = nnopt.evaluate(*stump([(1, 0, 0.75), (1, 1, 0.25), (2, 1, 0.75)], base_values=base))
    assert (labels.tolist(), got.tolist()) == ([4, 9], scores)


@pytest.mark.parametrize(("transform", "oracle"), [("NONE", peer), ("LOGISTIC", peer), ("SOFTMAX", onnx_reference)])
def test_two_classes_share_one_row_of_coefficients(transform, oracle):
    given = {"coefficients": numbers(5), "intercepts": [0.1], "classlabels_ints": [4, 9], "post_transform": transform}
    agree(*one_node("LinearClassifier", [Fed(f(19, 5))], "ai.onnx.ml", 2, **given), oracle=oracle)


def test_equal_votes_choose_the_first_class():
    votes = RNG.permutation(np.arange(300) % 3).tolist()
    given = trees("class", lambda tree: [votes[tree]], lambda: 1 / 300, count=300)
    model, feeds = one_node(
        "TreeEnsembleClassifier", [features()], "ai.onnx.ml", 2, classlabels_int64s=[0, 1, 2], **given
    )
    assert not nnopt.compile(model).run(feeds)[0].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aggregate", range(4))
def test_the_new_form_with_sets(aggregate, dtype):
    def tensor(values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    nodes = {"modes": tensor([6, 0, 6, 5], np.uint8), "splits": tensor([0, 0.25, 0, 1]), "featureids": [0, 1, 2, 3]}
    nodes |= {"truenodeids": [1, 0, 2, 4], "trueleafs": [0, 1, 1, 1], "missing_value_tracks_true": [1, 0, 0, 1]}
    nodes |= {"falsenodeids": [2, 1, 3, 5], "falseleafs": [0, 1, 1, 1]}
    given = {f"nodes_{name}": value for name, value in nodes.items()}
    given |= {"membership_values": tensor([1, -1, 40, np.nan, 0, np.nan]), "tree_roots": [0, 3], "n_targets": 2}
    given |= {"leaf_targetids": [0, 1, 1, 0, 1, 1], "leaf_weights": tensor(f(6)), "aggregate_function": aggregate}
    check("TreeEnsemble", features(dtype=dtype), version=5, **given)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "a tree has a cycle"),
        ({"nodes_truenodeids": [7, 0, 0]}, "tree 0 has no node 7"),
        ({"nodes_featureids": [5, 0, 0]}, "5 is out of range"),
        ({"target_ids": [0, 1]}, "a leaf votes for no target"),
        ({"nodes_nodeids": [0, 1, 1]}, "have one id"),
    ],
)
def test_a_broken_tree_is_an_error(change, message):
    given = {"nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"]}
    given |= {"nodes_featureids": [0] * 3, "nodes_values": [0.0] * 3, "nodes_truenodeids": [1, 0, 0], "n_targets": 1}
    given |= {"nodes_falsenodeids": [2, 0, 0], "target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0]}
    model, feeds = one_node(
        "TreeEnsembleRegressor", [features()], "ai.onnx.ml", target_weights=[1.0, 2.0], **given | change
    )
    with pytest.raises(nnopt.Error, match=message):
        nnopt.compile(model).run(feeds)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    given = {"coefficients": numbers(3, 5), "intercepts": numbers(3), "post_transform": transform}
    check("LinearClassifier", Fed(f(9, 5)), outputs=2, classlabels_ints=[5, 6, 2], **given)
    check("LinearRegressor", Fed(f(9, 5)), targets=3, **given)


def test_probit():
    check("LinearRegressor", Fed(RNG.random((9, 1), "f") * 0.3 + 0.65), coefficients=[1.0], post_transform="PROBIT")


KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize(("kernel", "classes"), [*zip(KERNELS, [2, 3, 4, 3]), ("RBF", 2)])
def test_svm_classifier(kernel, classes, has_probabilities):
    counts, pairs = list(range(2, 2 + classes)), classes * (classes - 1) // 2
    given = {"vectors_per_class": counts, "support_vectors": numbers(sum(counts), 5), "rho": numbers(pairs)}
    given |= {
        "coefficients": numbers(classes - 1, sum(counts)),
        "kernel_type": kernel,
        "kernel_params": [0.1, 0.5, 3.0],
    }
    given |= {"prob_a": numbers(pairs), "prob_b": numbers(pairs)} if has_probabilities else {}
    check("SVMClassifier", Fed(f(19, 5)), outputs=2, classlabels_ints=list(range(3, 3 + classes)), **given)


@pytest.mark.parametrize("kernel", KERNELS)
def test_svm_regressor(kernel):
    given = {"support_vectors": numbers(7, 5), "coefficients": numbers(7), "kernel_params": [0.1, 0.5, 2.0]}
    check("SVMRegressor", Fed(f(9, 5)), n_supports=7, rho=[0.2], kernel_type=kernel, one_class=kernel == "RBF", **given)


def test_svms_without_vectors():
    given = {"rho": [0.2], "kernel_params": [0.0] * 3}
    check("SVMRegressor", Fed(f(9, 5)), coefficients=numbers(5), **given)
    check("SVMClassifier", Fed(f(9, 5)), outputs=2, coefficients=numbers(3, 5), classlabels_ints=[0, 1, 2], **given)


def test_preprocessing():
    whole = Fed(RNG.integers(-2, 3, (6, 5)))
    for x in Fed(f(6, 5)), Fed(f(5).astype(np.float64)), whole:
        check("Scaler", x, offset=numbers(5), scale=numbers(5))
        for norm in "MAX", "L1", "L2":
            check("Normalizer", x, norm=norm)
        check("ArrayFeatureExtractor", x, np.int64([[4], [0]]))
    check("Normalizer", Fed(np.zeros((2, 3), np.float32)), norm="L2")
    check("Imputer", features(), imputed_value_floats=numbers(5), replaced_value_float=np.nan)
    check("Imputer", features(), imputed_value_floats=[9.0], replaced_value_float=0.5)
    check("Imputer", whole, imputed_value_int64s=[9], replaced_value_int64=-1)
    check("Binarizer", Fed(f(6, 5)), threshold=0.3)
    check("FeatureVectorizer", Fed(f(6, 5)), Fed(f(6, 2)), inputdimensions=[3, 4])
    check("OneHotEncoder", whole, cats_int64s=[2, -1, 0])
    check("OneHotEncoder", Fed(f(6) * 2), cats_int64s=[2, -1, 0])


def test_label_encoders():
    keys = RNG.permutation(50)[:23].tolist()
    check("LabelEncoder", Fed(np.arange(-1, 52)), keys_int64s=keys, values_floats=numbers(23), default_float=9.0)
    check("LabelEncoder", features(), version=4, keys_floats=[0.5, np.nan, -1.0], values_int64s=[1, 2, 3])
    tensors = {"keys_tensor": np.int64(keys), "values_tensor": np.float64(keys) + 1, "default_tensor": np.float64([-5])}
    tensors = {name: numpy_helper.from_array(array) for name, array in tensors.items()}
    check("LabelEncoder", Fed(np.arange(50)), version=4, **tensors)


def test_an_unknown_category_is_an_error_if_the_model_says_so():
    model, feeds = one_node("OneHotEncoder", [Fed(np.int64([1, 5]))], "ai.onnx.ml", cats_int64s=[1, 2], zeros=0)
    with pytest.raises(nnopt.Error, match="none of the categories"):
        nnopt.compile(model).run(feeds)


@pytest.mark.parametrize("labels", [["setosa", "ünï", ""], [5, 6, 2]])
def test_labels_and_maps_come_back_as_in_onnx_runtime(labels):
    is_text = isinstance(labels[0], str)
    given = {
        "coefficients": numbers(3, 5),
        "intercepts": numbers(3),
        f"classlabels_{'strings' if is_text else 'ints'}": labels,
    }
    model, feeds = one_node("LinearClassifier", [Fed(f(4, 5))], "ai.onnx.ml", 2, **given)
    keys = {f"classlabels_{'strings' if is_text else 'int64s'}": labels}
    model.graph.node.append(helper.make_node("ZipMap", ["y1"], ["maps"], domain="ai.onnx.ml", **keys))
    model.graph.output[1].name = "maps"
    expected, maps = peer(model, feeds)
    for ours in nnopt.compile(model).run(feeds), nnopt.evaluate(model, feeds):
        np.testing.assert_array_equal(ours[0], expected, strict=True)
        assert ours[1] == [pytest.approx(row, abs=1e-5) for row in maps]
