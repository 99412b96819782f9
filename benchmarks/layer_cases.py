"""The single layers that layers.py sweeps: every family of ops, at awkward sizes and on awkward data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    nodes: str
    """In ONNX's text. The result is `y`."""
    shapes: dict[str, Shape]
    """Of the operands. A name that starts with w is a weight, and one that starts with i holds indices below 1,000."""
    dtype: str = "float32"
    scale: float = 1.0
    """The data lies between a hundredth of this and this."""


def case(nodes: str, **shapes: Shape) -> Case:
    return Case(nodes, shapes)


def ints(name: str, *values: int) -> str:
    return f"{name} = Constant<value_ints={list(values)}>()"


IMAGE = (2, 35, 113, 111)


def conv(x: Shape, filters: int, size: int, stride: int = 1, groups: int = 1, dilation: int = 1, w: str = "w") -> Case:
    rank = len(x) - 2
    geometry = f"strides={[stride] * rank}, dilations={[dilation] * rank}, pads={[size // 2 * dilation] * 2 * rank}"
    weights = (filters, x[1] // groups, *[size] * rank)
    return Case(f"c = Conv<group={groups}, {geometry}>(x, {w}) y = Relu(c)", {"x": x, w: weights})


def resize(x: Shape, height: int, width: int, mode: str) -> Case:
    return case(f'{ints("s", *x[:2], height, width)} y = Resize<mode="{mode}">(x, , , s)', x=x)


def products() -> Iterator[Case]:
    for m in 1, 2, 7, 13, 97, 1001:
        for k, n in (769, 771), (2048, 10), (19, 1000):
            yield case("y = MatMul(x, w)", x=(m, k), w=(k, n))
    sizes = (301, 299, 303), (1, 2000, 1001), (2, 3000, 5000), (12, 2000, 3000), (40, 2000, 3000), (2001, 999, 1)
    for m, k, n in *sizes, (5, 9000, 7), (20000, 3, 3), (1000, 1000, 1000):
        yield case("y = MatMul(x, u)", x=(m, k), u=(k, n))
    for m, k, n in (1, 384, 80000), (8, 384, 20000), (20000, 384, 1), (500, 64, 500):
        yield case("y = Gemm<transB=1>(x, u)", x=(m, k), u=(n, k))
    yield case("y = Gemm<transA=1>(x, u)", x=(5000, 100), u=(5000, 90))
    yield case("y = MatMul(x, u)", x=(200, 9, 17), u=(200, 17, 9))
    yield case("y = MatMul(w, x)", w=(500, 700), x=(700, 3))
    yield case("y = MatMul(x, w)", x=(5000, 300), w=(300, 1))
    yield case("y = MatMul(x, w)", x=(100, 12000), w=(12000, 200))


def convolutions() -> Iterator[Case]:
    for side, channels, filters in (113, 3, 17), (90, 7, 9), (57, 33, 65), (29, 130, 70), (5, 515, 260), (99, 40, 1):
        for size, stride in (1, 1), (3, 1), (3, 2), (5, 1):
            yield conv((1, channels, side, side), filters, size, stride)
    for side, channels in (113, 3), (75, 20), (29, 145), (7, 1001):
        for size, stride in (3, 1), (3, 2), (7, 1):
            yield conv((1, channels, side, side), channels, size, stride, channels)
    for per_group in 2, 4, 8, 11:
        yield conv((1, 16 * per_group, 41, 41), 16 * per_group, 3, 1, 16)
    for w in "w", "u":
        yield conv((1, 64, 1, 4000), 64, 3, w=w)
        yield conv((1, 64, 4000, 1), 64, 3, w=w)
        yield conv((1, 64, 200, 200), 3, 3, w=w)
    yield conv((1, 32, 200, 200), 3, 9)
    yield conv((1, 64, 56, 56), 64, 3, w="u")
    yield conv((1, 30, 41, 41), 60, 3, 1, 30)
    yield conv((1, 65, 41, 41), 65, 3, dilation=3)
    yield conv((2, 1, 16001), 33, 11, 5)
    yield conv((1, 130, 999), 130, 31, groups=130)
    yield conv((1, 9, 11, 23, 23), 17, 3)
    yield case("y = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w)", x=(1, 66, 33, 35), w=(66, 35, 4, 4))


def images() -> Iterator[Case]:
    for pool in "MaxPool", "AveragePool":
        yield case(f"y = {pool}<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)", x=IMAGE)
        yield case(f"y = {pool}<kernel_shape=[5, 5], pads=[2, 2, 2, 2]>(x)", x=IMAGE)
    yield case("y = GlobalAveragePool(x)", x=IMAGE)
    yield case("y = GlobalAveragePool(x)", x=(4, 2048, 7, 7))
    for mode in "nearest", "linear":
        for scales in [1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 0.7, 1.3]:
            yield case(f's = Constant<value_floats={scales}>() y = Resize<mode="{mode}">(x, , s)', x=IMAGE)
    for mode in "nearest", "linear", "cubic":
        yield resize((1, 3, 1800, 2400), 224, 224, mode)
    yield resize((1, 21, 32, 32), 512, 512, "linear")
    yield case("y = InstanceNormalization(x, w, w)", x=IMAGE, w=(35,))
    yield case("y = GridSample(x, u)", x=(1, 16, 100, 100), u=(1, 150, 150, 2))


def movement() -> Iterator[Case]:
    for perm in [0, 2, 3, 1], [0, 1, 3, 2], [2, 1, 0, 3], [3, 2, 1, 0]:
        yield case(f"y = Transpose<perm={perm}>(x)", x=IMAGE)
    yield case("y = Transpose<perm=[2, 0, 1]>(x)", x=(720, 1280, 3))
    yield case("y = Transpose<perm=[1, 2, 0]>(x)", x=(3, 720, 1280))
    yield case("y = DepthToSpace<blocksize=2>(x)", x=(1, 48, 150, 150))
    yield case("y = Concat<axis=1>(x, u)", x=(100_001, 3), u=(100_001, 2))
    yield case(f'{ints("p", 0, 0, 3, 3, 0, 0, 3, 3)} y = Pad<mode="reflect">(x, p)', x=IMAGE)
    yield case(f"{ints('r', 3, 7)} y = Tile(x, r)", x=(20001, 3))
    yield case(f"{ints('b', 1)} {ints('e', 111)} {ints('a', 3)} {ints('s', 2)} y = Slice(x, b, e, a, s)", x=IMAGE)
    yield case("y = Gather(x, i)", x=(1000, 300), i=(3001,))
    yield case("y = Gather<axis=1>(x, i)", x=(500, 1000), i=(1001,))
    yield case("y = GatherElements<axis=1>(x, i)", x=(500, 1000), i=(500, 300))
    yield case('y = ScatterElements<axis=1, reduction="add">(x, i, u)', x=(500, 1000), i=(500, 300), u=(500, 300))
    yield case('y = ScatterND<reduction="add">(x, i, u)', x=(1000, 300), i=(3001, 1), u=(3001, 300))
    yield case("r = Round(x) y = NonZero(r)", x=(700, 701))


def elementwise() -> Iterator[Case]:
    for function in "Exp", "Log", "Tanh", "Erf", "Sigmoid", "Softplus", "Sin", "Sqrt", "Elu", "Tan", "Atan", "Asinh":
        yield case(f"y = {function}(x)", x=IMAGE)
    yield case("y = Pow(x, u)", x=IMAGE, u=(111,))
    yield case("y = Add(x, u)", x=(300_001, 3), u=(3,))
    yield case("y = Mul(x, u)", x=(100_001, 5), u=(100_001, 1))


def rows() -> Iterator[Case]:
    for shape in (500_000, 2), (30001, 5), (3001, 77), (3, 50257), (1, 1_000_003):
        for axis in 0, 1:
            yield case(f"y = Softmax<axis={axis}>(x)", x=shape)
            yield case(f"y = ReduceMean<axes=[{axis}]>(x)", x=shape)
        yield case("y = LayerNormalization(x, w)", x=shape, w=shape[1:])
        yield case("y = ArgMax<axis=1>(x)", x=shape)
    yield case("y = ArgMax<axis=1>(x)", x=IMAGE)
    for count, shape in (50, (3, 50257)), (400_000, (1, 400_000)), (3, (20001, 10)), (64, (3001, 64)):
        yield case(f"{ints('k', count)} y, places = TopK(x, k)", x=shape)
    for shape in (301, 1001), (1, 500_000):
        yield case("a = Constant<value_int=1>() y = CumSum(x, a)", x=shape)
    for cell, gates in ("LSTM", 4), ("GRU", 3):
        weights = (1, gates * 128, 128)
        yield Case(f"y = {cell}<hidden_size=128>(x, w, w)", {"x": (100, 2, 128), "w": weights}, scale=0.1)


def extreme_data() -> Iterator[Case]:
    """Results that underflow, and data that is subnormal. Many CPUs take a hundred cycles for each such number."""
    for function in "Softmax", "LogSoftmax":
        yield Case(f"y = {function}(x)", {"x": (2000, 500)}, scale=700)
    yield Case("y = Softmax(x)", {"x": (2000, 500)})
    for function in "Exp", "Sigmoid", "Softplus":
        yield Case(f"n = Neg(x) y = {function}(n)", {"x": (2000, 500)}, scale=700)
    for each in case("y = Mul(x, x)", x=IMAGE), case("y = MatMul(x, w)", x=(97, 769), w=(769, 771)):
        yield replace(each, scale=1e-39)


def other_dtypes() -> Iterator[Case]:
    for dtype in "float64", "float16", "int32", "int64":
        yield Case("y = MatMul(x, u)", {"x": (201, 299), "u": (299, 303)}, dtype, 9)
        yield Case("y = Div(x, u)", {"x": IMAGE, "u": (111,)}, dtype, 100)
        yield Case("y = ReduceMax<axes=[1]>(x)", {"x": (3001, 277)}, dtype, 100)
    for dtype in "float64", "float16":
        for function in "Exp", "Tanh", "Softmax":
            yield Case(f"y = {function}(x)", {"x": IMAGE}, dtype)
    for dtype in "uint8", "int8":
        yield Case("y = Add(x, u)", {"x": IMAGE, "u": IMAGE}, dtype, 60)
        yield Case("y = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)", {"x": IMAGE}, dtype, 100)
    yield Case("y = Transpose<perm=[2, 0, 1]>(x)", {"x": (720, 1280, 3)}, "uint8", 255)
    yield Case("y = MatMulInteger(x, w)", {"x": (128, 768), "w": (768, 768)}, "uint8", 100)


FAMILIES = products, convolutions, images, movement, elementwise, rows, extreme_data, other_dtypes
