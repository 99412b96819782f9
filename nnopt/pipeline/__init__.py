"""The list of phases, the optimizer's presets, and where a model gets its versions: a recipe, or a built file."""
