// RUN: nnopt-opt %s -p 'nn-select{target=avx2 check=true}' | %without_constants | filecheck %s
// RUN: nnopt-opt %s -p 'nn-select{target=avx2 winograd=false check=true}' | filecheck %s --check-prefix=DIRECT

// One transpose in and one out: everything between the convolutions follows them.
// CHECK-LABEL: @channels_stay_last(
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.conv {{.*}} channels_last = true} : tensor<1x6x7x4xf32>
// CHECK-NEXT: nn.max_pool {{.*}} window = [1, 2, 2, 1]
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: nn.concat {{.*}} {axis = 3}
// CHECK-NEXT: nn.conv
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: return
func.func @channels_stay_last(%x: tensor<1x3x6x7xf32>, %v: tensor<4x3x1x1xf32>, %w: tensor<2x8x1x1xf32>) -> tensor<1x2x5x6xf32> {
  %0 = nn.conv %x, %v {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x4x6x7xf32>
  %1 = nn.max_pool %0 {strides = [1, 1, 1, 1], dilations = [1, 1, 1, 1], low = [0, 0, 0, 0], high = [0, 0, 0, 0], window = [1, 1, 2, 2]} : tensor<1x4x5x6xf32>
  %2 = nn.tanh %1 : tensor<1x4x5x6xf32>
  %3 = nn.concat %1, %2 {axis = 1} : tensor<1x8x5x6xf32>
  %4 = nn.conv %3, %w {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x2x5x6xf32>
  return %4 : tensor<1x2x5x6xf32>
}

// The larger tile's weights would not be worth streaming for so few positions.
// CHECK-LABEL: @winograd_by_cost(
// CHECK: nn.conv {{.*}} winograd = 4} : tensor<1x20x20x32xf32>
// CHECK: nn.conv {{.*}} winograd = 2} : tensor<1x6x6x32xf32>
// CHECK: nn.conv {{.*}} channels_last = true} : tensor<1x1x1x32xf32>
// DIRECT-NOT: winograd =
func.func @winograd_by_cost(%x: tensor<1x32x22x22xf32>, %y: tensor<1x32x8x8xf32>, %z: tensor<1x32x3x3xf32>) -> (tensor<1x32x20x20xf32>, tensor<1x32x6x6xf32>, tensor<1x32x1x1xf32>) {
  %w = nn.constant dense<0.3> : tensor<32x32x3x3xf32>
  %0 = nn.conv %x, %w {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x32x20x20xf32>
  %1 = nn.conv %y, %w {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x32x6x6xf32>
  %2 = nn.conv %z, %w {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x32x1x1xf32>
  return %0, %1, %2 : tensor<1x32x20x20xf32>, tensor<1x32x6x6xf32>, tensor<1x32x1x1xf32>
}
