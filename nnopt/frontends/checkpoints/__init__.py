"""The front end for checkpoints of language models: GGUF files, and folders with config.json and safetensors.

A checkpoint holds weights and a few numbers, but no graph. `decoder` has the one graph that all families share, and
`reading` leads from the files to it. `opening` and the readers of the two formats import no compiler.
"""
