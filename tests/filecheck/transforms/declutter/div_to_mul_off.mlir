// RUN: nnopt-opt %s -p 'nn-declutter{div-to-mul=false check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @lone_division(
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: return
func.func @lone_division(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.constant dense<3.0> : tensor<f32>
  %1 = nn.div %x, %0 : tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: @division_joins_no_run(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @division_joins_no_run(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x3x3xf32> {
  %0 = nn.constant dense<[[[[-1.4, 3.1, -1.7], [-2.5, 2.0, -2.9]], [[-1.5, 0.6, 1.3], [-2.6, 2.5, -3.9]]], [[[1.1, -1.8, 3.8], [-0.7, 2.8, 3.8]], [[3.6, 2.8, 3.6], [1.5, -3.0, -2.7]]], [[[-2.1, 3.9, -3.4], [1.5, -3.9, 3.4]], [[-1.6, -2.8, 3.1], [1.1, -1.2, -0.9]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  %2 = nn.constant dense<[[[-3.7]], [[1.5]], [[3.2]]]> : tensor<3x1x1xf32>
  %3 = nn.div %1, %2 : tensor<2x3x3x3xf32>
  return %3 : tensor<2x3x3x3xf32>
}
