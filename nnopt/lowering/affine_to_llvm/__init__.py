"""The last, mechanical step: affine + vector to LLVM IR."""
