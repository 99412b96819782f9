// RUN: nnopt-opt %s -p 'nn-expand-dims{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @conv(
// CHECK-NEXT: nn.reshape %x {shape = [batch, 4, length, 1]}
// CHECK-NEXT: nn.conv {{.*}} {strides = [2, 1], dilations = [3, 1], low = [4, 0], high = [4, 0], groups = 2}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, 6, floordiv(length + 1, 2) + 1]}
// CHECK-NEXT: return
func.func @conv(%x: tensor<?x4x?xf32, #nn.dims<batch, 4, length>>) -> tensor<?x6x?xf32, #nn.dims<batch, 6, floordiv(length + 1, 2) + 1>> {
  %0 = nn.constant dense<[[[2.9, -3.7, -3.5], [2.1, -3.7, 3.9]], [[-3.8, 0.5, -1.9], [2.5, -1.3, -1.6]], [[2.6, -3.2, -2.4], [-0.9, 2.8, 3.5]], [[-1.1, 2.3, 1.5], [-3.6, -0.5, -2.0]], [[-3.6, 1.8, 0.8], [3.2, 3.8, 3.9]], [[3.7, 1.6, -3.0], [-3.8, 2.4, 3.7]]]> : tensor<6x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [2], dilations = [3], low = [4], high = [4], groups = 2} : tensor<?x6x?xf32, #nn.dims<batch, 6, floordiv(length + 1, 2) + 1>>
  return %1 : tensor<?x6x?xf32, #nn.dims<batch, 6, floordiv(length + 1, 2) + 1>>
}

// CHECK-LABEL: @reshapes_cancel_between_convs(
// CHECK-NEXT: nn.reshape %x {shape = [1, 2, 7, 1]}
// CHECK-NEXT: nn.conv
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.relu
// CHECK-NEXT: nn.conv {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 0], high = [1, 0]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.reshape {{.*}} {shape = [1, 3, 5]}
// CHECK-NEXT: return
func.func @reshapes_cancel_between_convs(%x: tensor<1x2x7xf32>) -> tensor<1x3x5xf32> {
  %0 = nn.constant dense<[[[-3.7, -0.4, -2.5], [2.1, -1.1, 2.2]], [[2.7, 1.2, -2.4], [0.7, 3.7, 0.3]], [[-1.8, -1.7, -0.5], [1.7, 2.6, -0.3]]]> : tensor<3x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x3x5xf32>
  %2 = nn.constant dense<[[2.1], [-0.4], [1.8]]> : tensor<3x1xf32>
  %3 = nn.add %1, %2 : tensor<1x3x5xf32>
  %4 = nn.relu %3 : tensor<1x3x5xf32>
  %5 = nn.constant dense<[[[1.7, -1.4, 3.0], [2.1, -1.6, -1.3], [-2.6, -3.1, -2.9]], [[3.8, 1.3, 2.5], [-0.3, -2.5, 2.2], [-1.1, -0.9, -1.2]], [[3.9, 1.7, 1.8], [2.4, 3.9, 3.0], [2.3, 0.4, 2.1]]]> : tensor<3x3x3xf32>
  %6 = nn.conv %4, %5 {strides = [1], dilations = [1], low = [1], high = [1]} : tensor<1x3x5xf32>
  %7 = nn.add %6, %4 : tensor<1x3x5xf32>
  return %7 : tensor<1x3x5xf32>
}

// CHECK-LABEL: @batch_norm_of_rank_2(
// CHECK-NEXT: nn.exp %s
// CHECK-NEXT: nn.reshape %x {shape = [2, 3, 1, 1]}
// CHECK-NEXT: nn.batch_norm {{.*}}, %s, %s, %s, {{.*}} {epsilon = 0.001}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [2, 3]}
// CHECK-NEXT: return
func.func @batch_norm_of_rank_2(%x: tensor<2x3xf32>, %s: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = nn.exp %s : tensor<3xf32>
  %1 = nn.batch_norm %x, %s, %s, %s, %0 {epsilon = 0.001} : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @batch_norm_after_conv(
// CHECK-NEXT: nn.reshape %x {shape = [1, 2, 7, 1]}
// CHECK-NEXT: nn.conv
// CHECK-NEXT: nn.batch_norm {{.*}} {epsilon = 0.001}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [1, 3, 5]}
// CHECK-NEXT: return
func.func @batch_norm_after_conv(%x: tensor<1x2x7xf32>) -> tensor<1x3x5xf32> {
  %0 = nn.constant dense<[[[1.4, 3.1, 1.7], [-2.5, 2.0, 2.9]], [[1.5, 0.6, 1.3], [-2.6, 2.5, 3.9]], [[-1.1, 1.8, 3.8], [-0.7, -2.8, -3.8]]]> : tensor<3x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x3x5xf32>
  %2 = nn.constant dense<[-2.0, 3.8, -1.7]> : tensor<3xf32>
  %3 = nn.constant dense<[-0.5, 2.7, -3.1]> : tensor<3xf32>
  %4 = nn.constant dense<[-3.5, 1.2, 3.2]> : tensor<3xf32>
  %5 = nn.constant dense<[3.6, 2.5, 2.6]> : tensor<3xf32>
  %6 = nn.batch_norm %1, %2, %3, %4, %5 {epsilon = 0.001} : tensor<1x3x5xf32>
  return %6 : tensor<1x3x5xf32>
}

// CHECK-LABEL: @other_ranks(
// CHECK-NEXT: nn.batch_norm %x, {{.*}} {epsilon = 0.001}
// CHECK-NEXT: nn.conv
// CHECK-NEXT: nn.conv %y,
// CHECK-NEXT: return
func.func @other_ranks(%x: tensor<1x2x4x5xf32>, %y: tensor<1x2x2x2x2xf32>) -> (tensor<1x3x3x3xf32>, tensor<1x1x2x1x1xf32>) {
  %0 = nn.constant dense<[0.7, -0.7]> : tensor<2xf32>
  %1 = nn.constant dense<[2.4, -2.5]> : tensor<2xf32>
  %2 = nn.constant dense<[-2.0, 0.8]> : tensor<2xf32>
  %3 = nn.constant dense<[2.3, 0.5]> : tensor<2xf32>
  %4 = nn.batch_norm %x, %0, %1, %2, %3 {epsilon = 0.001} : tensor<1x2x4x5xf32>
  %5 = nn.constant dense<[[[[2.3, 0.7, 3.0], [-3.8, 3.9, 2.6]], [[3.5, 1.6, 0.8], [-2.1, 1.9, -2.7]]], [[[3.9, -1.3, -3.4], [-0.8, 1.5, 3.2]], [[-1.2, -2.7, -1.9], [-2.1, 3.7, 3.3]]], [[[-3.4, -2.3, 3.9], [3.9, 0.7, 1.5]], [[1.4, -2.3, -3.3], [-2.0, -3.9, -1.6]]]]> : tensor<3x2x2x3xf32>
  %6 = nn.conv %4, %5 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x3x3x3xf32>
  %7 = nn.constant dense<[[[[[2.9, -2.0], [-1.5, -3.6]]], [[[-2.6, 2.8], [-3.0, -1.5]]]]]> : tensor<1x2x1x2x2xf32>
  %8 = nn.conv %y, %7 {strides = [1, 1, 1], dilations = [1, 1, 1], low = [0, 0, 0], high = [0, 0, 0]} : tensor<1x1x2x1x1xf32>
  return %6, %8 : tensor<1x3x3x3xf32>, tensor<1x1x2x1x1xf32>
}

// CHECK-LABEL: @channels_last(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1], dilations = [1], low = [0], high = [0], channels_last = true}
// CHECK-NEXT: return
func.func @channels_last(%x: tensor<1x7x2xf32>) -> tensor<1x5x3xf32> {
  %0 = nn.constant dense<[[[-3.6, 3.4, 3.3], [-3.4, -0.5, 3.3]], [[3.7, -1.2, 0.9], [-0.5, -3.2, 3.8]], [[2.5, -2.5, 3.2], [0.3, 3.3, -3.6]]]> : tensor<3x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1], dilations = [1], low = [0], high = [0], channels_last = true} : tensor<1x5x3xf32>
  return %1 : tensor<1x5x3xf32>
}

// A rule that joins this pass may have given the pool its unit axis, so the pool keeps it.
// CHECK-LABEL: @expanded_pool(
// CHECK-NEXT: nn.reshape
// CHECK-NEXT: nn.max_pool
func.func @expanded_pool(%x: tensor<5xf32>) -> tensor<4x1xf32> {
  %0 = nn.reshape %x {shape = [5, 1]} : tensor<5x1xf32>
  %1 = nn.max_pool %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], window = [2, 1]} : tensor<4x1xf32>
  return %1 : tensor<4x1xf32>
}
