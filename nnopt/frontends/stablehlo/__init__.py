"""The front end for StableHLO, as JAX writes it. Neither JAX nor MLIR is needed to read it."""
