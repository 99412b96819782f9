// RUN: nnopt-opt %s -p 'nn-fuse-affine{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @run_collapses(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @run_collapses(%x: tensor<2x2x4x5xf32>) -> tensor<2x2x4x5xf32> {
  %0 = nn.constant dense<[[[3.6]], [[3.4]]]> : tensor<2x1x1xf32>
  %1 = nn.constant dense<[[[0.5]], [[-3.3]]]> : tensor<2x1x1xf32>
  %2 = nn.add %x, %1 : tensor<2x2x4x5xf32>
  %3 = nn.constant dense<3.0> : tensor<f32>
  %4 = nn.mul %2, %3 : tensor<2x2x4x5xf32>
  %5 = nn.sub %0, %4 : tensor<2x2x4x5xf32>
  %6 = nn.constant dense<[[[0.9]], [[0.5]]]> : tensor<2x1x1xf32>
  %7 = nn.div %5, %6 : tensor<2x2x4x5xf32>
  %8 = nn.constant dense<[2.5, -2.5]> : tensor<2xf32>
  %9 = nn.constant dense<[-3.3, 3.6]> : tensor<2xf32>
  %10 = nn.constant dense<[-3.4, 1.3]> : tensor<2xf32>
  %11 = nn.constant dense<[3.6, 0.6]> : tensor<2xf32>
  %12 = nn.batch_norm %7, %8, %9, %10, %11 {epsilon = 0.001} : tensor<2x2x4x5xf32>
  %13 = nn.constant dense<[[[-2.7]], [[1.9]]]> : tensor<2x1x1xf32>
  %14 = nn.sub %12, %13 : tensor<2x2x4x5xf32>
  return %14 : tensor<2x2x4x5xf32>
}

// CHECK-LABEL: @collapsed_run(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @collapsed_run(%x: tensor<2x2x4x5xf32>) -> tensor<2x2x4x5xf32> {
  %0 = nn.constant dense<[[[3.6]], [[3.4]]]> : tensor<2x1x1xf32>
  %1 = nn.mul %x, %0 : tensor<2x2x4x5xf32>
  %2 = nn.constant dense<[[[0.5]], [[-3.3]]]> : tensor<2x1x1xf32>
  %3 = nn.add %1, %2 : tensor<2x2x4x5xf32>
  return %3 : tensor<2x2x4x5xf32>
}

// CHECK-LABEL: @lone_ops(
// CHECK-NEXT: nn.batch_norm %x, {{.*}} {epsilon = 0.001}
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: return
func.func @lone_ops(%x: tensor<2x2x4x5xf32>) -> (tensor<2x2x4x5xf32>, tensor<2x2x4x5xf32>, tensor<2x2x4x5xf32>) {
  %0 = nn.constant dense<[-2.9, 1.5]> : tensor<2xf32>
  %1 = nn.constant dense<[0.9, 1.4]> : tensor<2xf32>
  %2 = nn.constant dense<[-2.6, -3.5]> : tensor<2xf32>
  %3 = nn.constant dense<[2.4, 1.9]> : tensor<2xf32>
  %4 = nn.batch_norm %x, %0, %1, %2, %3 {epsilon = 0.001} : tensor<2x2x4x5xf32>
  %5 = nn.constant dense<[[[-1.7]], [[-1.6]]]> : tensor<2x1x1xf32>
  %6 = nn.sub %x, %5 : tensor<2x2x4x5xf32>
  %7 = nn.constant dense<[[[2.3]], [[-2.0]]]> : tensor<2x1x1xf32>
  %8 = nn.div %x, %7 : tensor<2x2x4x5xf32>
  return %4, %6, %8 : tensor<2x2x4x5xf32>, tensor<2x2x4x5xf32>, tensor<2x2x4x5xf32>
}

// CHECK-LABEL: @run_over_two_axes(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @run_over_two_axes(%x: tensor<2x2x4x5xf32>) -> tensor<2x2x4x5xf32> {
  %0 = nn.constant dense<[[[-3.0]], [[-3.4]]]> : tensor<2x1x1xf32>
  %1 = nn.mul %x, %0 : tensor<2x2x4x5xf32>
  %2 = nn.constant dense<[-1.9, -2.3, -3.1, 1.6, -0.4]> : tensor<5xf32>
  %3 = nn.mul %1, %2 : tensor<2x2x4x5xf32>
  return %3 : tensor<2x2x4x5xf32>
}

// CHECK-LABEL: @run_that_widens(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @run_that_widens(%x: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[[-3.7, -2.8, -2.9], [3.3, 1.1, -1.5]]> : tensor<2x3xf32>
  %1 = nn.add %x, %0 : tensor<2x3xf32>
  %2 = nn.constant dense<3.0> : tensor<f32>
  %3 = nn.mul %1, %2 : tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}

// CHECK-LABEL: @integers(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @integers(%x: tensor<3xi32>) -> tensor<3xi32> {
  %0 = nn.constant dense<1> : tensor<i32>
  %1 = nn.add %x, %0 : tensor<3xi32>
  %2 = nn.constant dense<2> : tensor<i32>
  %3 = nn.div %1, %2 : tensor<3xi32>
  return %3 : tensor<3xi32>
}

// CHECK-LABEL: @run_is_rounded(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.div
// CHECK-NEXT: nn.floor
// CHECK-NEXT: return
func.func @run_is_rounded(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.add %x, %0 : tensor<3xf32>
  %2 = nn.constant dense<41.0> : tensor<f32>
  %3 = nn.div %1, %2 : tensor<3xf32>
  %4 = nn.floor %3 : tensor<3xf32>
  return %4 : tensor<3xf32>
}

// CHECK-LABEL: @attention_mask(
// CHECK-NEXT: nn.sub {{.*}}, %x
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @attention_mask(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.sub %0, %x : tensor<3xf32>
  %2 = nn.constant dense<-3.0e+38> : tensor<f32>
  %3 = nn.mul %1, %2 : tensor<3xf32>
  return %3 : tensor<3xf32>
}

// CHECK-LABEL: @batch_norm_after_conv(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [2, 1], dilations = [1, 2], low = [1, 1], high = [1, 1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @batch_norm_after_conv(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x3x3xf32> {
  %0 = nn.constant dense<[[[[-1.4, 3.1, -1.7], [-2.54, 2.03, -2.9]], [[-1.54, 0.6, 1.3], [-2.6, 2.53, -3.9]]], [[[1.1, -1.8, 3.8], [-0.7, 2.8, 3.8]], [[3.6, 2.8, 3.6], [1.53, -3.04, -2.7]]], [[[-2.1, 3.9, -3.4], [1.53, -3.9, 3.4]], [[-1.6, -2.8, 3.1], [1.1, -1.2, -0.9]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [2, 1], dilations = [1, 2], low = [1, 1], high = [1, 1]} : tensor<2x3x3x3xf32>
  %2 = nn.constant dense<[[[-3.7]], [[1.5]], [[3.2]]]> : tensor<3x1x1xf32>
  %3 = nn.add %1, %2 : tensor<2x3x3x3xf32>
  %4 = nn.constant dense<[-1.3, -1.3, -0.9]> : tensor<3xf32>
  %5 = nn.constant dense<[2.7, -3.7, 0.3]> : tensor<3xf32>
  %6 = nn.constant dense<[3.8, 1.7, -0.7]> : tensor<3xf32>
  %7 = nn.constant dense<[2.4, 2.6, 0.7]> : tensor<3xf32>
  %8 = nn.batch_norm %3, %4, %5, %6, %7 {epsilon = 0.001} : tensor<2x3x3x3xf32>
  return %8 : tensor<2x3x3x3xf32>
}

// CHECK-LABEL: @scale_after_grouped_conv(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1], dilations = [1], low = [1], high = [1], groups = 2}
// CHECK-NEXT: return
func.func @scale_after_grouped_conv(%x: tensor<?x4x?xf32, #nn.dims<batch, 4, length>>) -> tensor<?x6x?xf32, #nn.dims<batch, 6, length>> {
  %0 = nn.constant dense<[[[-1.7, -1.54, 3.03], [-1.7, -3.2, 2.4]], [[-0.7, -2.1, 1.8], [2.3, 2.4, -2.4]], [[2.4, -3.54, -1.54], [0.6, 2.8, 3.03]], [[1.9, -3.3, -1.3], [-2.9, 2.7, -1.8]], [[3.2, 3.7, 1.2], [0.4, 2.53, -3.2]], [[-0.6, 2.53, -2.9], [-0.4, -2.6, 1.53]]]> : tensor<6x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1], dilations = [1], low = [1], high = [1], groups = 2} : tensor<?x6x?xf32, #nn.dims<batch, 6, length>>
  %2 = nn.constant dense<[[-2.9], [0.9], [0.4], [1.5], [0.4], [-0.8]]> : tensor<6x1xf32>
  %3 = nn.mul %1, %2 : tensor<?x6x?xf32, #nn.dims<batch, 6, length>>
  return %3 : tensor<?x6x?xf32, #nn.dims<batch, 6, length>>
}

// CHECK-LABEL: @constant_minus_conv(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @constant_minus_conv(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x3x3xf32> {
  %0 = nn.constant dense<[[[2.4]], [[-1.8]], [[-1.6]]]> : tensor<3x1x1xf32>
  %1 = nn.constant dense<[[[[3.53, -0.54, 1.9], [1.4, -0.4, -2.9]], [[3.9, 3.1, 1.4], [2.2, 3.4, -1.4]]], [[[-1.8, 3.6, 1.53], [-3.7, -2.8, 1.9]], [[3.2, 1.8, -1.6], [-2.54, 3.7, -2.9]]], [[[2.7, 2.53, 3.4], [1.9, -3.04, 1.9]], [[-2.54, -2.6, -1.6], [3.6, -1.1, 0.4]]]]> : tensor<3x2x2x3xf32>
  %2 = nn.conv %x, %1 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  %3 = nn.sub %0, %2 : tensor<2x3x3x3xf32>
  return %3 : tensor<2x3x3x3xf32>
}

// CHECK-LABEL: @constant_over_conv(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @constant_over_conv(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x3x3xf32> {
  %0 = nn.constant dense<[[[3.6]], [[1.7]], [[1.5]]]> : tensor<3x1x1xf32>
  %1 = nn.constant dense<[[[[1.6, 0.6, 3.8], [3.8, 2.8, -2.3]], [[-2.3, 2.6, 3.03], [-2.4, -3.2, -2.04]]], [[[1.6, 0.7, 3.2], [1.4, -2.7, 3.03]], [[-2.8, -3.6, 2.8], [3.53, 3.03, -3.8]]], [[[2.03, 0.3, 2.53], [-3.04, -0.8, 2.7]], [[3.1, 2.6, 1.1], [-2.6, -2.3, -0.7]]]]> : tensor<3x2x2x3xf32>
  %2 = nn.conv %x, %1 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  %3 = nn.div %0, %2 : tensor<2x3x3x3xf32>
  return %3 : tensor<2x3x3x3xf32>
}

// CHECK-LABEL: @bias_after_conv(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @bias_after_conv(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x3x3xf32> {
  %0 = nn.constant dense<[[[[-3.7, 2.8, 2.9], [3.3, 1.1, -1.54]], [[1.53, 0.4, -1.9], [-2.4, 3.8, 0.8]]], [[[-3.9, 2.9, 2.03], [1.53, 2.8, -1.9]], [[1.2, 3.9, 1.53], [-3.1, -0.6, 3.4]]], [[[-0.8, -2.3, -2.2], [3.7, 3.53, -0.3]], [[-3.7, -3.54, 1.53], [-1.7, 1.8, -1.1]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  %2 = nn.constant dense<[[[1.5]], [[1.2]], [[-0.3]]]> : tensor<3x1x1xf32>
  %3 = nn.add %1, %2 : tensor<2x3x3x3xf32>
  return %3 : tensor<2x3x3x3xf32>
}

// CHECK-LABEL: @scale_per_column(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @scale_per_column(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x3x3xf32> {
  %0 = nn.constant dense<[[[[2.2, -2.3, 3.3], [-1.8, -3.1, 0.6]], [[2.2, -1.54, 0.3], [2.53, -2.04, -0.3]]], [[[1.4, -3.54, 0.53], [-3.4, -3.54, 0.4]], [[0.7, -3.2, 0.4], [0.9, 3.2, 2.8]]], [[[2.2, -0.8, 1.53], [2.8, 1.2, 3.8]], [[-1.9, 3.9, 1.53], [-2.7, -0.9, 0.9]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  %2 = nn.constant dense<[0.8, -3.5, 0.7]> : tensor<3xf32>
  %3 = nn.mul %1, %2 : tensor<2x3x3x3xf32>
  return %3 : tensor<2x3x3x3xf32>
}

// CHECK-LABEL: @scale_with_channels_last(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true}
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @scale_with_channels_last(%x: tensor<1x4x5x2xf32>) -> tensor<1x3x3x3xf32> {
  %0 = nn.constant dense<[[[[-1.7, -1.54, 3.03], [-1.7, -3.2, 2.4]], [[-0.7, -2.1, 1.8], [2.3, 2.4, -2.4]]], [[[2.4, -3.54, -1.54], [0.6, 2.8, 3.03]], [[1.9, -3.3, -1.3], [-2.9, 2.7, -1.8]]], [[[3.2, 3.7, 1.2], [0.4, 2.53, -3.2]], [[-0.6, 2.53, -2.9], [-0.4, -2.6, 1.53]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true} : tensor<1x3x3x3xf32>
  %2 = nn.constant dense<[[[-2.9]], [[-0.9]], [[-0.4]]]> : tensor<3x1x1xf32>
  %3 = nn.mul %1, %2 : tensor<1x3x3x3xf32>
  return %3 : tensor<1x3x3x3xf32>
}

// CHECK-LABEL: @conv_is_an_output(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @conv_is_an_output(%x: tensor<2x2x4x5xf32>) -> (tensor<2x3x3x3xf32>, tensor<2x3x3x3xf32>) {
  %0 = nn.constant dense<[[[[-3.04, -3.4, 0.6], [-0.8, -1.9, -2.3]], [[3.1, -1.6, -0.4], [1.53, -1.9, -1.7]]], [[[3.6, 1.8, -2.6], [2.53, -0.6, -3.04]], [[0.4, -0.3, -2.4], [-1.2, 1.6, 2.53]]], [[[-0.8, -0.6, 2.8], [3.9, 2.8, 3.3]], [[1.8, -0.4, -2.7], [2.3, -3.04, 2.53]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  %2 = nn.constant dense<[[[-1.1]], [[2.2]], [[3.3]]]> : tensor<3x1x1xf32>
  %3 = nn.mul %1, %2 : tensor<2x3x3x3xf32>
  return %3, %1 : tensor<2x3x3x3xf32>, tensor<2x3x3x3xf32>
}

// CHECK-LABEL: @shared_filter(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.conv %y,
// CHECK-NEXT: nn.conv %y,
// CHECK-NEXT: return
func.func @shared_filter(%x: tensor<2x2x4x5xf32>, %y: tensor<1x2x3x3xf32>) -> (tensor<2x3x3x3xf32>, tensor<1x3x2x1xf32>, tensor<1x3x2x1xf32>) {
  %0 = nn.constant dense<[[[[3.6, 3.4, 3.3], [-3.4, -0.54, -3.3]], [[-3.7, 1.2, -0.9], [0.53, -3.2, 3.8]]], [[[-2.54, 2.53, -3.2], [0.3, 3.3, -3.6]], [[0.7, 3.9, 3.4], [1.3, -2.04, -3.3]]], [[[3.6, -0.6, -2.7], [1.9, 1.53, 3.3]], [[2.8, 1.8, -3.54], [2.2, -3.4, -0.7]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  %2 = nn.constant dense<[[[-0.6]], [[-3.0]], [[-3.6]]]> : tensor<3x1x1xf32>
  %3 = nn.mul %1, %2 : tensor<2x3x3x3xf32>
  %4 = nn.conv %y, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x3x2x1xf32>
  %5 = nn.constant dense<[[[0.7]], [[3.8]], [[-0.8]]]> : tensor<3x1x1xf32>
  %6 = nn.mul %4, %5 : tensor<1x3x2x1xf32>
  %7 = nn.conv %y, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x3x2x1xf32>
  return %3, %6, %7 : tensor<2x3x3x3xf32>, tensor<1x3x2x1xf32>, tensor<1x3x2x1xf32>
}

// CHECK-LABEL: @weights_would_overflow(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @weights_would_overflow(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x3x3xf32> {
  %0 = nn.constant dense<[[[[3.1, -1.6, 2.7], [1.53, -3.7, -0.6]], [[-1.2, -2.7, -0.3], [-1.9, -0.8, 3.9]]], [[[-1.54, 3.4, 1.4], [-3.3, 0.4, 0.4]], [[-1.2, 2.3, 0.9], [2.53, -2.2, 0.4]]], [[[1.53, 2.03, 3.6], [-1.54, 1.53, -1.1]], [[-2.04, 3.2, -1.6], [1.8, -2.6, 0.6]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  %2 = nn.constant dense<2.0e+38> : tensor<f32>
  %3 = nn.mul %1, %2 : tensor<2x3x3x3xf32>
  return %3 : tensor<2x3x3x3xf32>
}

// CHECK-LABEL: @dead_channel(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @dead_channel(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x3x3xf32> {
  %0 = nn.constant dense<[[[[-2.54, -1.2, 3.9], [-3.8, 0.53, 1.53]], [[1.53, 0.9, -2.4], [1.53, 2.03, 1.1]]], [[[-3.8, -2.7, 2.7], [0.7, -0.8, 3.6]], [[-1.4, 3.4, 3.2], [-0.3, 2.03, -2.3]]], [[[2.03, 0.6, 2.9], [1.2, -1.54, 1.8]], [[1.4, -1.9, 3.4], [-2.04, -3.04, 3.7]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  %2 = nn.constant dense<[[[3.1]], [[0.3]], [[-1.2]]]> : tensor<3x1x1xf32>
  %3 = nn.add %1, %2 : tensor<2x3x3x3xf32>
  %4 = nn.constant dense<[[[2.0]], [[1.0e-41]], [[0.0]]]> : tensor<3x1x1xf32>
  %5 = nn.mul %3, %4 : tensor<2x3x3x3xf32>
  return %5 : tensor<2x3x3x3xf32>
}

// CHECK-LABEL: @weights_would_fade(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @weights_would_fade(%x: tensor<1x2x4x5xf16>) -> tensor<1x3x3x3xf16> {
  %0 = nn.constant dense<[[[[3.5996094, 1.7001953, 1.5], [2.9003906, 3.5, -1.2998047]], [[1.5996094, 0.60009766, 3.8007812], [3.8007812, 2.8007812, -2.3007812]]], [[[-2.3007812, 2.5996094, 3.0], [-2.4003906, -3.1992188, -2.0]], [[1.5996094, 0.7001953, 3.1992188], [1.4003906, -2.6992188, 3.0]]], [[[-2.8007812, -3.5996094, 2.8007812], [3.5, 3.0, -3.8007812]], [[2.0, 0.30004883, 2.5], [-3.0, -0.7998047, 2.6992188]]]]> : tensor<3x2x2x3xf16>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x3x3x3xf16>
  %2 = nn.constant dense<0.000100016594> : tensor<f16>
  %3 = nn.mul %1, %2 : tensor<1x3x3x3xf16>
  return %3 : tensor<1x3x3x3xf16>
}

// CHECK-LABEL: @scale_after_einsum(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,nk->mn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @scale_after_einsum(%x: tensor<2x3xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<[[3.6, 1.7, 1.53], [2.9, 3.53, -1.3], [-1.6, -0.6, 3.8], [-3.8, 2.8, 2.3]]> : tensor<4x3xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,nk->mn"} : tensor<2x4xf32>
  %2 = nn.constant dense<[2.8, 3.6, -2.8, -3.5]> : tensor<4xf32>
  %3 = nn.add %1, %2 : tensor<2x4xf32>
  %4 = nn.constant dense<[2.5, 3.0, -0.8, 2.7]> : tensor<4xf32>
  %5 = nn.mul %3, %4 : tensor<2x4xf32>
  return %5 : tensor<2x4xf32>
}

// CHECK-LABEL: @bias_after_einsum(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @bias_after_einsum(%x: tensor<2x3xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<[[3.03, -3.4, 0.6, 0.8], [-1.9, 2.3, -3.1, -1.6], [0.4, 1.53, -1.9, 1.7]]> : tensor<3x4xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<2x4xf32>
  %2 = nn.constant dense<[0.8, 0.6, -2.8, -3.9]> : tensor<4xf32>
  %3 = nn.add %1, %2 : tensor<2x4xf32>
  return %3 : tensor<2x4xf32>
}

// CHECK-LABEL: @scale_per_row(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @scale_per_row(%x: tensor<4x3xf32>) -> tensor<4x4xf32> {
  %0 = nn.constant dense<[[3.6, 3.4, 3.3, -3.4], [0.53, 3.3, -3.7, 1.2], [0.9, -0.54, -3.2, 3.8]]> : tensor<3x4xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<4x4xf32>
  %2 = nn.constant dense<[[-3.6], [0.6], [2.7], [-1.9]]> : tensor<4x1xf32>
  %3 = nn.mul %1, %2 : tensor<4x4xf32>
  return %3 : tensor<4x4xf32>
}

// CHECK-LABEL: @scale_before_padded_conv(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]}
// CHECK-NEXT: return
func.func @scale_before_padded_conv(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x5x5xf32> {
  %0 = nn.constant dense<[[[1.7]], [[-1.5]]]> : tensor<2x1x1xf32>
  %1 = nn.mul %x, %0 : tensor<2x2x4x5xf32>
  %2 = nn.constant dense<[[[[-3.2, 2.4, -0.7], [-2.1, 1.8, 2.3]], [[2.4, -2.4, 2.4], [-3.54, -1.54, 0.6]]], [[[2.8, 3.03, 1.9], [-3.3, -1.3, -2.9]], [[2.7, -1.8, 3.2], [3.7, 1.2, 0.4]]], [[[2.53, -3.2, -0.6], [2.53, -2.9, -0.4]], [[-2.6, 1.53, 0.7], [-1.6, -2.3, -0.9]]]]> : tensor<3x2x2x3xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<2x3x5x5xf32>
  return %3 : tensor<2x3x5x5xf32>
}

// CHECK-LABEL: @bias_before_unpadded_conv(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [2, 2], dilations = [1, 1], low = [0, 0], high = [0, 0]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @bias_before_unpadded_conv(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x2x2xf32> {
  %0 = nn.constant dense<[2.1, -0.8]> : tensor<2xf32>
  %1 = nn.constant dense<[1.1, -1.1]> : tensor<2xf32>
  %2 = nn.constant dense<[0.8, -0.3]> : tensor<2xf32>
  %3 = nn.constant dense<[1.2, 3.9]> : tensor<2xf32>
  %4 = nn.batch_norm %x, %0, %1, %2, %3 {epsilon = 0.001} : tensor<2x2x4x5xf32>
  %5 = nn.constant dense<[[[[-2.3, 3.2, 2.8], [0.7, 1.53, -1.1]], [[-0.6, -3.1, -0.4], [-3.6, 1.3, -1.6]]], [[[-0.8, 3.2, -1.8], [0.8, 2.8, 2.3]], [[1.9, -2.54, -2.9], [-3.2, 1.8, -1.3]]], [[[3.1, 1.8, -1.3], [-1.6, -2.3, 0.8]], [[1.3, -2.8, -3.6], [2.3, 2.3, 2.1]]]]> : tensor<3x2x2x3xf32>
  %6 = nn.conv %4, %5 {strides = [2, 2], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x2x2xf32>
  return %6 : tensor<2x3x2x2xf32>
}

// CHECK-LABEL: @bias_before_grouped_conv(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1], dilations = [2], low = [0], high = [0], groups = 2}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @bias_before_grouped_conv(%x: tensor<1x4x7xf32>) -> tensor<1x6x3xf32> {
  %0 = nn.constant dense<[[1.7], [1.5], [-3.0], [1.7]]> : tensor<4x1xf32>
  %1 = nn.mul %x, %0 : tensor<1x4x7xf32>
  %2 = nn.constant dense<[[1.8], [2.3], [-2.4], [-2.4]]> : tensor<4x1xf32>
  %3 = nn.add %1, %2 : tensor<1x4x7xf32>
  %4 = nn.constant dense<[[[2.8, 3.03, 1.9], [-3.3, -1.3, -2.9]], [[2.7, -1.8, 3.2], [3.7, 1.2, 0.4]], [[2.53, -3.2, -0.6], [2.53, -2.9, -0.4]], [[-2.6, 1.53, 0.7], [-1.6, -2.3, -0.9]], [[-1.4, -2.6, -0.54], [1.9, 3.4, -2.9]], [[3.53, -1.6, -3.9], [-0.54, 1.7, 2.9]]]> : tensor<6x2x3xf32>
  %5 = nn.conv %3, %4 {strides = [1], dilations = [2], low = [0], high = [0], groups = 2} : tensor<1x6x3xf32>
  return %5 : tensor<1x6x3xf32>
}

// Padding supplies zeros, not the bias.
// CHECK-LABEL: @bias_before_padded_conv(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.conv {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]}
// CHECK-NEXT: return
func.func @bias_before_padded_conv(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x5x5xf32> {
  %0 = nn.constant dense<[[[-0.4]], [[2.8]]]> : tensor<2x1x1xf32>
  %1 = nn.mul %x, %0 : tensor<2x2x4x5xf32>
  %2 = nn.constant dense<[[[1.2]], [[-0.7]]]> : tensor<2x1x1xf32>
  %3 = nn.add %1, %2 : tensor<2x2x4x5xf32>
  %4 = nn.constant dense<[[[[-0.7, 2.7, 2.7], [3.4, -1.9, 1.53]], [[1.53, -1.1, -0.6], [2.9, 3.1, -2.04]]], [[[-2.8, 1.8, -3.04], [1.53, -2.04, 0.53]], [[0.9, 1.9, -0.8], [1.4, -0.3, 1.7]]], [[[0.8, -2.2, -1.54], [-2.8, 0.53, -2.6]], [[0.4, -3.04, 1.3], [0.3, 1.3, -2.7]]]]> : tensor<3x2x2x3xf32>
  %5 = nn.conv %3, %4 {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<2x3x5x5xf32>
  return %5 : tensor<2x3x5x5xf32>
}

// CHECK-LABEL: @bias_per_column_before_conv(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.conv
// CHECK-NEXT: return
func.func @bias_per_column_before_conv(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x3x3xf32> {
  %0 = nn.constant dense<[-0.3, 2.8, 1.5, -1.4, 3.9]> : tensor<5xf32>
  %1 = nn.add %x, %0 : tensor<2x2x4x5xf32>
  %2 = nn.constant dense<[[[[1.53, -3.2, -3.04], [0.3, -3.6, 1.53]], [[-1.4, -1.3, 3.9], [3.7, -1.4, 1.7]]], [[[-2.6, -0.9, 1.7], [-3.4, -0.3, -3.6]], [[0.7, 1.4, -1.4], [-1.6, 1.9, 3.03]]], [[[2.7, -1.2, 2.2], [-3.2, -3.8, -1.9]], [[-3.04, -2.6, -3.8], [3.6, 3.8, -0.4]]]]> : tensor<3x2x2x3xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  return %3 : tensor<2x3x3x3xf32>
}

// CHECK-LABEL: @huge_bias_before_conv(
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.conv
// CHECK-NEXT: return
func.func @huge_bias_before_conv(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x3x3xf32> {
  %0 = nn.constant dense<1.0e+06> : tensor<f32>
  %1 = nn.sub %x, %0 : tensor<2x2x4x5xf32>
  %2 = nn.constant dense<[[[[-1.4, 3.1, -1.7], [-2.54, 2.03, -2.9]], [[-1.54, 0.6, 1.3], [-2.6, 2.53, -3.9]]], [[[1.1, -1.8, 3.8], [-0.7, 2.8, 3.8]], [[3.6, 2.8, 3.6], [1.53, -3.04, -2.7]]], [[[-2.1, 3.9, -3.4], [1.53, -3.9, 3.4]], [[-1.6, -2.8, 3.1], [1.1, -1.2, -0.9]]]]> : tensor<3x2x2x3xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  return %3 : tensor<2x3x3x3xf32>
}

// A weight over 4 MiB is not copied for one of its users.
// CHECK-LABEL: @large_shared_weights(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.conv
// CHECK-NEXT: nn.einsum %y, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @large_shared_weights(%x: tensor<1x1025x1xf32>, %y: tensor<1x1025xf32>) -> (tensor<1x1024x1xf32>, tensor<1x1024x1xf32>, tensor<1x1024xf32>, tensor<1025x1024xf32>) {
  %0 = nn.constant dense<0.3> : tensor<1024x1025x1xf32>
  %1 = nn.conv %x, %0 {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x1024x1xf32>
  %2 = nn.constant dense<2.0> : tensor<f32>
  %3 = nn.mul %1, %2 : tensor<1x1024x1xf32>
  %4 = nn.constant dense<2.0> : tensor<f32>
  %5 = nn.mul %x, %4 : tensor<1x1025x1xf32>
  %6 = nn.conv %5, %0 {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x1024x1xf32>
  %7 = nn.constant dense<0.3> : tensor<1025x1024xf32>
  %8 = nn.einsum %y, %7 {equation = "mk,kn->mn"} : tensor<1x1024xf32>
  %9 = nn.constant dense<2.0> : tensor<f32>
  %10 = nn.mul %8, %9 : tensor<1x1024xf32>
  return %3, %6, %10, %7 : tensor<1x1024x1xf32>, tensor<1x1024x1xf32>, tensor<1x1024xf32>, tensor<1025x1024xf32>
}

// At 1 the difference is exactly 0, and the small constant is all of the result.
// CHECK-LABEL: @exact_difference(
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @exact_difference(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.sub %x, %0 : tensor<3xf32>
  %2 = nn.constant dense<0.3> : tensor<f32>
  %3 = nn.mul %1, %2 : tensor<3xf32>
  %4 = nn.constant dense<1.0e-6> : tensor<f32>
  %5 = nn.add %3, %4 : tensor<3xf32>
  return %5 : tensor<3xf32>
}
