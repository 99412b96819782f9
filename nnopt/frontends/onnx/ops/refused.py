"""The standard ops that cannot be compiled, by reason."""

from nnopt.frontends.onnx.registry import REFUSALS

for reason, names in {
    "it decodes files": "ImageDecoder",
    "it works on text": "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer",
}.items():
    REFUSALS.update(dict.fromkeys(names.split(), reason))
