"""The standard ops that cannot be compiled, by reason. Compress and NonZero can be where their mask is constant."""

from nnopt.onnx.importer.registry import REFUSALS

for reason, names in {
    "the size of its output depends on the data": "Compress ImageDecoder NonMaxSuppression NonZero Unique",
    "it draws random numbers": "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    "it works on text": "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer",
}.items():
    REFUSALS.update(dict.fromkeys(names.split(), reason))
