"""The front ends. Each imports one kind of model as `nn`, and builds with `common`. None imports another."""
