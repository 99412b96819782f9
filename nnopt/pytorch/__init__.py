"""The backend for `torch.compile`, which PyTorch finds through an entry point."""
