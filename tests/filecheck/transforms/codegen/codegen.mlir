// RUN: nnopt-opt %s -p 'nn-codegen{target=avx2 check=true}' | filecheck %s

// CHECK-LABEL: @convolution_with_an_epilogue(
// CHECK: nn.conv {{.*}} channels_last = true, winograd =
// CHECK-NOT: nn.yield
// CHECK: nn.relu
func.func @convolution_with_an_epilogue(%x: tensor<1x64x28x28xf32>) -> tensor<1x64x28x28xf32> {
  %w = nn.constant dense<0.3> : tensor<64x64x3x3xf32>
  %0 = nn.conv %x, %w {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<1x64x28x28xf32>
  %1 = nn.relu %0 : tensor<1x64x28x28xf32>
  return %1 : tensor<1x64x28x28xf32>
}

// The cast is too large for nn-fold-constants.
// CHECK-LABEL: @widened_weights(
// CHECK-NOT: nn.cast
// CHECK: nn.einsum
func.func @widened_weights(%x: tensor<1x1100xf32>) -> tensor<1x1000xf32> {
  %w = nn.constant dense<3> : tensor<1100x1000xi8>
  %0 = nn.cast %w {dtype = f32} : tensor<1100x1000xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<1x1000xf32>
  return %1 : tensor<1x1000xf32>
}

// CHECK-LABEL: @odd_integer_channels(
// CHECK: nn.constant {{.*}} : tensor<4x4x3x3xi16>
func.func @odd_integer_channels(%x: tensor<1x3x5x6xi16>) -> tensor<1x4x3x4xi32> {
  %w = nn.constant dense<-7> : tensor<4x3x3x3xi16>
  %0 = nn.conv %x, %w {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], widen = true} : tensor<1x4x3x4xi32>
  return %0 : tensor<1x4x3x4xi32>
}

// CHECK-LABEL: @group_norm(
// CHECK-NOT: nn.layer_norm
// CHECK: nn.reduce_mean
func.func @group_norm(%x: tensor<2x6x4x5xf32>) -> tensor<2x6x4x5xf32> {
  %0 = nn.reshape %x {shape = [2, 3, 40]} : tensor<2x3x40xf32>
  %1 = nn.layer_norm %0 {over = [2], epsilon = 1.0e-05} : tensor<2x3x40xf32>
  %2 = nn.reshape %1 {shape = [2, 6, 4, 5]} : tensor<2x6x4x5xf32>
  return %2 : tensor<2x6x4x5xf32>
}

// CHECK-LABEL: @products_of_one_input(
// CHECK: nn.einsum {{.*}} : tensor<5x96xf32>
// CHECK-NOT: nn.einsum
func.func @products_of_one_input(%x: tensor<5x16xf32>) -> (tensor<5x2x16xf32>, tensor<5x4x16xf32>) {
  %a = nn.constant dense<0.5> : tensor<16x32xf32>
  %b = nn.constant dense<-2.0> : tensor<16x64xf32>
  %0 = nn.einsum %x, %a {equation = "mk,kn->mn"} : tensor<5x32xf32>
  %1 = nn.einsum %x, %b {equation = "mk,kn->mn"} : tensor<5x64xf32>
  %2 = nn.reshape %0 {shape = [5, 2, 16]} : tensor<5x2x16xf32>
  %3 = nn.reshape %1 {shape = [5, 4, 16]} : tensor<5x4x16xf32>
  return %2, %3 : tensor<5x2x16xf32>, tensor<5x4x16xf32>
}
