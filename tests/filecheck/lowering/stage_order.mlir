// RUN: not nnopt-opt %s -p nn-bufferize 2>&1 | filecheck %s

// CHECK: nn-bufferize needs a module at the linalg stage, but this one is at the nn stage
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  return %x : tensor<3xf32>
}
