"""The work behind the `nnopt` command: measuring, checking, explaining and exporting a model."""
