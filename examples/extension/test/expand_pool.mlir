// RUN: %acme-opt %s -p nn-declutter | filecheck %s --check-prefix=PORTABLE
// RUN: %acme-opt %s -p 'nn-codegen{check=true}' | filecheck %s

// PORTABLE: window = [1, 1, 3]}
// CHECK: window = [1, 1, 3, 1]}
func.func @main(%x: tensor<1x2x9xf32>) -> tensor<1x2x7xf32> {
  %y = nn.max_pool %x {strides = [1, 1, 1], dilations = [1, 1, 1], low = [0, 0, 0], high = [0, 0, 0], window = [1, 1, 3]} : tensor<1x2x7xf32>
  return %y : tensor<1x2x7xf32>
}
