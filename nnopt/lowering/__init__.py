"""From `nn` to LLVM IR, by way of linalg on tensors, linalg on buffers, and affine + vector."""
