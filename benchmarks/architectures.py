"""Build models unlike those of the zoo, as NAME.onnx with sample inputs in NAME.npz, for race.py.

    pip install torch transformers onnx onnxscript onnxruntime
    python benchmarks/architectures.py OUT_DIR [NAME ...]

All but the last two have pretrained weights from Hugging Face. Most keep their batch, length or image size open.
"""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx.utils
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from torch import nn
from zoo import Feeds, FirstOutput, main, save_inputs


def export(path: Path, model: nn.Module, feeds: Feeds, open_axes: dict[str, dict[int, str]], opset: int = 17) -> None:
    """Opsets past 20 take PyTorch's newer exporter."""
    if isinstance(model, hf.PreTrainedModel):
        model = FirstOutput(model, list(feeds))
    if opset > 20:
        options = {"dynamic_shapes": (tuple(open_axes.get(name) for name in feeds),), "external_data": False}
    else:
        options = {"dynamic_axes": open_axes, "dynamo": False}
    torch.onnx.export(
        model.eval(), tuple(feeds.values()), path, input_names=list(feeds), opset_version=opset, **options
    )
    save_inputs(path, feeds)


def extract(path: Path, source: str, inputs: list[onnx.ValueInfoProto], output: onnx.ValueInfoProto) -> None:
    """The part of a model between two tensors. Whole speech synthesizers choose their output's length from the data."""
    model = onnx.load(source)
    model.graph.value_info.extend([*inputs, output])
    onnx.save(onnx.utils.Extractor(model).extract_model([info.name for info in inputs], [output.name]), path)


def floats(name: str, *shape: int | str) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def tokens(length: int, vocabulary: int = 20000) -> torch.Tensor:
    return torch.randint(1, vocabulary, (1, length))


TEXT = {0: "batch", 1: "length"}
IMAGE = {0: "batch", 2: "height", 3: "width"}


def t5_encoder(path: Path) -> None:
    """RMS norms, and a position bias that is computed from the length."""
    model = hf.T5EncoderModel.from_pretrained("google-t5/t5-small")
    export(path, model, {"input_ids": tokens(77)}, {"input_ids": TEXT})


def smollm2(path: Path) -> None:
    """Rotary embeddings, grouped-query attention and gated feed-forward layers, with the newest ONNX ops."""
    model = hf.AutoModel.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", use_cache=False, dtype=torch.float32)
    export(path, model, {"input_ids": tokens(37)}, {"input_ids": {1: "length"}}, opset=23)


def wav2vec2(path: Path) -> None:
    """Strided convolutions over raw audio, a group norm, and a grouped convolution with 128 taps."""
    model = hf.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    export(path, model, {"input_values": torch.randn(1, 32000)}, {"input_values": TEXT})


def whisper_decoder(path: Path) -> None:
    """Cross-attention of a few tokens to 1,500 frames."""
    model = hf.WhisperModel.from_pretrained("openai/whisper-tiny", use_cache=False).decoder
    feeds = {"input_ids": tokens(21), "encoder_hidden_states": torch.randn(1, 1500, 384)}
    export(path, model, feeds, {"input_ids": {1: "length"}}, opset=21)


def dinov2(path: Path) -> None:
    """A vision transformer that resizes its position table, bicubically, to fit the image."""
    model = hf.Dinov2Model.from_pretrained("facebook/dinov2-small")
    export(path, model, {"pixel_values": torch.randn(1, 3, 196, 252)}, {"pixel_values": IMAGE})


def piper_vocoder(path: Path) -> None:
    """HiFi-GAN: transposed and dilated 1-D convolutions."""
    source = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    latent, sound = floats("/Mul_7_output_0", "batch", 192, "frames"), floats("/dec/Tanh_output_0", "batch", 1, "time")
    extract(path, source, [latent], sound)
    save_inputs(path, {latent.name: torch.randn(1, 192, 87)})


def kokoro_durations(path: Path) -> None:
    """ALBERT, then four bidirectional LSTMs."""
    source = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    ids = onnx.helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, [1, "sequence_length"])
    extract(path, source, [ids, floats("style", 1, 256), floats("speed", 1)], floats("/encoder/Div_output_0", 1, "n"))
    save_inputs(path, {"input_ids": tokens(45, 170), "style": torch.randn(1, 256) / 8, "speed": torch.ones(1)})


def minilm_int8(path: Path) -> None:
    """Integer products, with activations quantized at run time."""
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), path)
    ids = tokens(128)
    save_inputs(
        path, {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}
    )


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self.pending = [{name: tensor.numpy() for name, tensor in feeds.items()}]

    def get_next(self) -> dict[str, np.ndarray] | None:
        return self.pending.pop() if self.pending else None


def resnet50_qdq(path: Path) -> None:
    """Quantized ahead of time, in the form of QuantizeLinear and DequantizeLinear pairs."""
    feeds = {"pixel_values": torch.randn(1, 3, 224, 224)}
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "plain.onnx")
        export(plain, hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), feeds, {})
        quantization.quantize_static(plain, path, Calibration(feeds), per_channel=True)
    save_inputs(path, feeds)


def measure_statistics(model: nn.Module, sample: torch.Tensor) -> nn.Module:
    """Batch norms with measured statistics keep a random network's activations in a sane range."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.5, 1.5)
    with torch.no_grad():
        model.train()(torch.randn(4, *sample.shape[1:]))
    return model


def efficientnet(path: Path) -> None:
    """B0: squeeze-and-excite, SiLU and 5x5 depthwise convolutions."""
    config = hf.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, num_labels=1000)
    x = torch.randn(1, 3, 224, 224)
    model = measure_statistics(hf.EfficientNetForImageClassification(config), x)
    export(path, model, {"pixel_values": x}, {})


class UNet(nn.Module):
    """It grows back by a transposed convolution, a bilinear and a nearest resize, one of each."""

    def __init__(self) -> None:
        super().__init__()

        def block(before: int, after: int) -> nn.Module:
            first, second = nn.Conv2d(before, after, 3, padding=1), nn.Conv2d(after, after, 3, padding=1)
            return nn.Sequential(first, nn.BatchNorm2d(after), nn.ReLU(), second, nn.GroupNorm(4, after), nn.SiLU())

        self.down = nn.ModuleList([block(3, 24), block(24, 48), block(48, 96)])
        self.bottom = block(96, 192)
        linear, nearest = nn.Upsample(scale_factor=2, mode="bilinear"), nn.Upsample(scale_factor=2)
        self.grow = nn.ModuleList([nn.ConvTranspose2d(192, 96, 4, 2, 1), linear, nearest])
        self.up = nn.ModuleList([block(192, 96), block(144, 48), block(72, 24)])
        self.head = nn.Conv2d(24, 5, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for grow, block in zip(self.grow, self.up):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


def unet(path: Path) -> None:
    x = torch.randn(1, 3, 160, 208)
    export(path, measure_statistics(UNet(), x), {"x": x}, {"x": IMAGE})


MODELS: list[Callable[[Path], None]] = [
    *(t5_encoder, smollm2, wav2vec2, whisper_decoder, dinov2, piper_vocoder, kokoro_durations),
    *(minilm_int8, resnet50_qdq, efficientnet, unet),
]

if __name__ == "__main__":
    main({build.__name__: build for build in MODELS}, __doc__)
