"""nn-bufferize: linalg on tensors to linalg on buffers."""
