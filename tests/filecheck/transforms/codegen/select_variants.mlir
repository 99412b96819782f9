// RUN: nnopt-opt %s -p 'nn-select{check=true target=avx2}' | %without_constants | filecheck %s

// CHECK-LABEL: @long_reduction(
// CHECK-NEXT: nn.reduce_mean %x {over = [1, 2], staged = true}
// CHECK-NEXT: nn.reduce_mean %x {over = [0, 1]}
func.func @long_reduction(%x: tensor<2x50x60xf32>) -> (tensor<2x1x1xf32>, tensor<1x1x60xf32>) {
  %0 = nn.reduce_mean %x {over = [1, 2]} : tensor<2x1x1xf32>
  %1 = nn.reduce_mean %x {over = [0, 1]} : tensor<1x1x60xf32>
  return %0, %1 : tensor<2x1x1xf32>, tensor<1x1x60xf32>
}

// Winograd's algorithm transforms its filters at compile time.
// CHECK-LABEL: @filter_is_an_input(
// CHECK-NEXT: nn.conv %x, %w {{.*}} channels_last = true}
func.func @filter_is_an_input(%x: tensor<1x6x6x8xf32>, %w: tensor<8x8x3x3xf32>) -> tensor<1x4x4x8xf32> {
  %0 = nn.conv %x, %w {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true, winograd = 4} : tensor<1x4x4x8xf32>
  return %0 : tensor<1x4x4x8xf32>
}
