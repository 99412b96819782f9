"""The backend for `torch.compile`, which PyTorch finds through an entry point."""

from nnopt.pytorch.measuring import Coverage, coverage

__all__ = ["Coverage", "coverage"]
