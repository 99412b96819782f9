"""From PyTorch's graphs of ATen ops to the `nn` dialect. PyTorch has worked out each type already."""
