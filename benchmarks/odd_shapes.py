"""Export small networks with awkward channel counts, lengths and batch sizes, for race.py. Weights are random.

python benchmarks/odd_shapes.py OUT_DIR [NAME ...]
"""

from collections.abc import Callable
from pathlib import Path

import torch
import transformers as hf
from torch import nn
from zoo import calibrated, export, main

Recipe = Callable[[Path], None]


def unit(inputs: int, outputs: int, size: int | tuple[int, int] = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    padding = size // 2 if isinstance(size, int) else (size[0] // 2, size[1] // 2)
    conv = nn.Conv2d(inputs, outputs, size, stride, padding, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Branches(nn.ModuleList):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(x) for branch in self], 1)


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class Shuffled(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kept, changed = x.chunk(2, 1)
        y = torch.cat([kept, super().forward(changed)], 1)
        return y.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)


def classifier(channels: int, *layers: nn.Module) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 37))


def densenet() -> nn.Module:
    layers, width = [unit(3, 44, 7, 2), nn.MaxPool2d(3, 2, 1)], 44
    for count in 4, 8, 8:
        for _ in range(count):
            grow = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(), unit(width, 88), nn.Conv2d(88, 22, 3, padding=1))
            layers.append(Branches([nn.Identity(), grow]))
            width += 22
        layers += [nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width // 2, 1), nn.AvgPool2d(2)]
        width //= 2
    return classifier(width, *layers)


def inception() -> nn.Module:
    def block(inputs: int, n: int) -> nn.Module:
        wide = nn.Sequential(unit(inputs, n), unit(n, n, (1, 7)), unit(n, n, (7, 1)))
        pooled = nn.Sequential(nn.AvgPool2d(3, 1, 1), unit(inputs, n))
        return Branches([unit(inputs, n), nn.Sequential(unit(inputs, n), unit(n, n, 5)), wide, pooled])

    pool = nn.MaxPool2d(3, 2, ceil_mode=True)
    stem = [unit(3, 27, 3, 2), unit(27, 50, 3), pool]
    return classifier(300, *stem, block(50, 21), pool, block(84, 43), block(172, 43), pool, block(172, 75))


def shufflenet() -> nn.Module:
    layers = [unit(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1)]
    for inputs, width, count in (24, 116, 3), (116, 232, 7), (232, 464, 3):
        half = width // 2
        layers += [unit(inputs, inputs, 3, 2, inputs), unit(inputs, width)]
        layers += [Shuffled(unit(half, half), unit(half, half, 3, 1, half), unit(half, half)) for _ in range(count)]
    return classifier(464, *layers)


def resnext() -> nn.Module:
    layers, inputs = [unit(3, 48, 7, 2), nn.MaxPool2d(3, 2, 1)], 48
    for width in 96, 192, 384:
        inner = [Residual(unit(width, width), unit(width, width, 3, 1, 24), unit(width, width)) for _ in range(2)]
        layers += [unit(inputs, width, 1, 1 + (inputs > 48)), *inner]
        inputs = width
    return classifier(inputs, *layers)


def upscaler() -> nn.Module:
    def normed() -> nn.Module:
        conv = nn.Conv2d(36, 36, 3, padding=1, padding_mode="reflect")
        return Residual(conv, nn.InstanceNorm2d(36, affine=True), nn.PReLU(36), nn.GroupNorm(6, 36), nn.SiLU())

    head = [nn.Conv2d(36, 48, 3, padding=1), nn.PixelShuffle(2), nn.Upsample(scale_factor=2, mode="bilinear")]
    return nn.Sequential(nn.Conv2d(3, 36, 5, padding=2), normed(), normed(), *head, nn.Conv2d(12, 3, 3, padding=1))


def vision(build: Callable[[], nn.Module], *shape: int) -> Recipe:
    def recipe(path: Path) -> None:
        x = torch.randn(shape)
        export(path, calibrated(build(), x), {"pixel_values": x})

    return recipe


def text(build: Callable[[], nn.Module], batch: int, length: int, *, dynamo: bool = False) -> Recipe:
    def recipe(path: Path) -> None:
        ids = torch.randint(5, 1000, (batch, length))
        export(path, build(), {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, dynamo=dynamo)

    return recipe


SMALL = {"vocab_size": 1003, "num_hidden_layers": 3}
BERT = hf.BertConfig(hidden_size=312, num_attention_heads=12, intermediate_size=1201, **SMALL)
LLAMA = hf.LlamaConfig(
    hidden_size=360, num_attention_heads=9, num_key_value_heads=3, intermediate_size=950, use_cache=False, **SMALL
)
CONVNEXT = hf.ConvNextConfig(hidden_sizes=[40, 80, 160, 320], depths=[2, 2, 4, 2])
SWIN = hf.SwinConfig(embed_dim=54, depths=[2, 2, 2, 2])

MODELS: dict[str, Recipe] = {
    "densenet": vision(densenet, 1, 3, 190, 210),
    "inception": vision(inception, 3, 3, 149, 149),
    "shufflenet": vision(shufflenet, 1, 3, 224, 224),
    "resnext": vision(resnext, 2, 3, 150, 170),
    "upscaler": vision(upscaler, 1, 3, 75, 101),
    "convnext": vision(lambda: hf.ConvNextForImageClassification(CONVNEXT), 1, 3, 200, 232),
    "swin": vision(lambda: hf.SwinForImageClassification(SWIN), 1, 3, 224, 224),
    "mobilevit": vision(lambda: hf.MobileViTForImageClassification(hf.MobileViTConfig()), 1, 3, 192, 192),
    "bert_batch5": text(lambda: hf.BertModel(BERT), 5, 37),
    "bert_length3": text(lambda: hf.BertModel(BERT), 1, 3),
    "llama": text(lambda: hf.LlamaForCausalLM(LLAMA), 2, 211, dynamo=True),
}

if __name__ == "__main__":
    main(MODELS, __doc__)
