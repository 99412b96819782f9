// RUN: nnopt-opt %s --split-input-file -p 'nn-fold-constants{check=true},nn-lower-precision{check=true precision=bfloat16 target="avx512-bf16"}' | filecheck %s
// RUN: nnopt-opt %s --split-input-file -p 'nn-fold-constants{check=true},nn-lower-precision{check=true precision=bfloat16 target="avx2"}' | filecheck %s --check-prefix=AVX2

// AVX2-NOT: bf16

// Both operands are rounded, and the sum stays float32.
// CHECK-LABEL: @wide
// CHECK: %[[X:.*]] = nn.cast %x {dtype = bf16}
// CHECK: %[[W:.*]] = nn.constant {{.*}} : tensor<16x8xbf16>
// CHECK: nn.einsum %[[X]], %[[W]] {equation = "mk,kn->mn", widen = true} : tensor<3x8xf32>
func.func @wide(%x: tensor<3x16xf32>) -> tensor<3x8xf32> {
  %steps = nn.iota {size = 128} : tensor<128xi64>
  %floats = nn.cast %steps {dtype = f32} : tensor<128xf32>
  %noise = nn.sin %floats : tensor<128xf32>
  %w = nn.reshape %noise {shape = [16, 8]} : tensor<16x8xf32>
  %0 = nn.einsum %x, %w {equation = "mk,kn->mn"} : tensor<3x8xf32>
  return %0 : tensor<3x8xf32>
}

// -----

// A short sum would gain nothing.
// CHECK-LABEL: @short
// CHECK-NOT: bf16
func.func @short(%x: tensor<3x4xf32>) -> tensor<3x8xf32> {
  %steps = nn.iota {size = 32} : tensor<32xi64>
  %floats = nn.cast %steps {dtype = f32} : tensor<32xf32>
  %noise = nn.sin %floats : tensor<32xf32>
  %w = nn.reshape %noise {shape = [4, 8]} : tensor<4x8xf32>
  %0 = nn.einsum %x, %w {equation = "mk,kn->mn"} : tensor<3x8xf32>
  return %0 : tensor<3x8xf32>
}

// -----

// Weights that were written by hand stay exact.
// CHECK-LABEL: @by_hand
// CHECK-NOT: bf16
func.func @by_hand(%x: tensor<3x16xf32>) -> tensor<3x8xf32> {
  %w = nn.constant dense<1.0> : tensor<16x8xf32>
  %0 = nn.einsum %x, %w {equation = "mk,kn->mn"} : tensor<3x8xf32>
  return %0 : tensor<3x8xf32>
}
