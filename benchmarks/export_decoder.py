"""Export distilgpt2 with a key/value cache, for serving.py.

    pip install torch transformers
    python benchmarks/export_decoder.py decoder.onnx

The one graph serves both the prompt, with an empty past, and each later token.
"""

import argparse

import torch
import transformers

MODEL = "distilbert/distilgpt2"


class Decoder(torch.nn.Module):
    """Takes new tokens and each layer's past keys and values. Gives the last token's logits and the longer past."""

    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.GPT2LMHeadModel.from_pretrained(MODEL, attn_implementation="eager")

    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        seen = past[0].shape[2]
        every = torch.arange(seen + input_ids.shape[1])
        positions = every[seen:]
        mask = torch.where(every <= positions[:, None], 0.0, torch.finfo(torch.float32).min)
        hidden = self.model.transformer(
            input_ids, past_key_values=cache, position_ids=positions[None], attention_mask=mask[None, None]
        ).last_hidden_state
        present = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        return self.model.lm_head(hidden[:, -1]), *present


def export(path: str) -> None:
    decoder = Decoder().eval()
    config = decoder.model.config
    names = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    past = [torch.randn(2, config.n_head, 5, config.n_embd // config.n_head) for _ in names]
    torch.onnx.export(
        decoder,
        (torch.ones(2, 3, dtype=torch.int64), *past),
        path,
        input_names=["input_ids", *(f"past.{name}" for name in names)],
        output_names=["logits", *(f"present.{name}" for name in names)],
        dynamic_axes={
            "input_ids": {0: "batch", 1: "length"},
            "logits": {0: "batch"},
            **{f"past.{name}": {0: "batch", 2: "past"} for name in names},
            **{f"present.{name}": {0: "batch", 2: "total"} for name in names},
        },
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", help="the ONNX file to write")
    export(parser.parse_args().output)
