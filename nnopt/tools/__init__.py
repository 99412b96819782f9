"""The commands `nnopt` and `nnopt-opt`: arguments and presentation only."""
