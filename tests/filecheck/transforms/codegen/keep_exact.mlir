// RUN: nnopt-opt %s -p 'nn-keep-exact{check=true}' | filecheck %s
// RUN: nnopt-opt %s -p 'nn-keep-exact{check=true exact-activations=true}' | filecheck %s --check-prefix=EXACT

// A product that may round its rows does so unless the caller declines.
// CHECK: nn.narrow_matmul {{.*}} {bits = 4, block = 32, coarse = true}
// EXACT: nn.narrow_matmul {{.*}} {bits = 4, block = 32} :
func.func @coarse(%x: tensor<3x32xf32>) -> tensor<3x8xf32> {
  %codes = nn.constant dense<305419896> : tensor<8x4xi32>
  %scales = nn.constant dense<0.5> : tensor<8x1xf32>
  %zero = nn.constant dense<8.0> : tensor<f32>
  %0 = nn.narrow_matmul %x, %codes, %scales, %zero {bits = 4, block = 32, coarse = true} : tensor<3x8xf32>
  return %0 : tensor<3x8xf32>
}
