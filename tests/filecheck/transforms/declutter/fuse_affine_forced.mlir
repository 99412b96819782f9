// RUN: nnopt-opt %s -p 'nn-fuse-affine{force-bias-through-conv=true check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @bias_before_padded_conv(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @bias_before_padded_conv(%x: tensor<?x2x4x5xf32, #nn.dims<batch, 2, 4, 5>>) -> tensor<?x3x5x5xf32, #nn.dims<batch, 3, 5, 5>> {
  %0 = nn.constant dense<[[[-0.4]], [[2.8]]]> : tensor<2x1x1xf32>
  %1 = nn.mul %x, %0 : tensor<?x2x4x5xf32, #nn.dims<batch, 2, 4, 5>>
  %2 = nn.constant dense<[[[1.2]], [[-0.7]]]> : tensor<2x1x1xf32>
  %3 = nn.add %1, %2 : tensor<?x2x4x5xf32, #nn.dims<batch, 2, 4, 5>>
  %4 = nn.constant dense<[[[[-0.7, 2.7, 2.7], [3.4, -1.9, 1.53]], [[1.53, -1.1, -0.6], [2.9, 3.1, -2.04]]], [[[-2.8, 1.8, -3.04], [1.53, -2.04, 0.53]], [[0.9, 1.9, -0.8], [1.4, -0.3, 1.7]]], [[[0.8, -2.2, -1.54], [-2.8, 0.53, -2.6]], [[0.4, -3.04, 1.3], [0.3, 1.3, -2.7]]]]> : tensor<3x2x2x3xf32>
  %5 = nn.conv %3, %4 {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<?x3x5x5xf32, #nn.dims<batch, 3, 5, 5>>
  return %5 : tensor<?x3x5x5xf32, #nn.dims<batch, 3, 5, 5>>
}

// CHECK-LABEL: @with_a_scale_after(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [2, 2], dilations = [1, 1], low = [1, 1], high = [1, 1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @with_a_scale_after(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x3x3xf32> {
  %0 = nn.constant dense<[-3.6, 1.7]> : tensor<2xf32>
  %1 = nn.constant dense<[-3.5, -1.3]> : tensor<2xf32>
  %2 = nn.constant dense<3.8> : tensor<2xf32>
  %3 = nn.constant dense<[2.3, 2.6]> : tensor<2xf32>
  %4 = nn.batch_norm %x, %0, %1, %2, %3 {epsilon = 0.001} : tensor<2x2x4x5xf32>
  %5 = nn.constant dense<[[[[3.03, -2.4, -3.2], [-2.04, 1.6, 0.7]], [[3.2, 1.4, -2.7], [3.03, -2.8, -3.6]]], [[[2.8, 3.53, 3.03], [-3.8, 2.03, 0.3]], [[2.53, -3.04, -0.8], [2.7, 3.1, 2.6]]], [[[1.1, -2.6, -2.3], [-0.7, -2.8, 2.6]], [[-3.4, -3.2, 3.4], [-0.3, 0.53, -3.7]]]]> : tensor<3x2x2x3xf32>
  %6 = nn.conv %4, %5 {strides = [2, 2], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<2x3x3x3xf32>
  %7 = nn.constant dense<[2.9, -1.7, 1.6]> : tensor<3xf32>
  %8 = nn.constant dense<[-1.6, 1.5, -1.6]> : tensor<3xf32>
  %9 = nn.constant dense<[-3.5, -0.3, 2.8]> : tensor<3xf32>
  %10 = nn.constant dense<[1.5, 1.5, 1.8]> : tensor<3xf32>
  %11 = nn.batch_norm %6, %7, %8, %9, %10 {epsilon = 0.001} : tensor<2x3x3x3xf32>
  return %11 : tensor<2x3x3x3xf32>
}

// CHECK-LABEL: @open_image(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.conv {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]}
// CHECK-NEXT: return
func.func @open_image(%x: tensor<1x2x?x5xf32, #nn.dims<1, 2, length, 5>>) -> tensor<1x3x?x5xf32, #nn.dims<1, 3, length + 1, 5>> {
  %0 = nn.constant dense<[[[-3.1]], [[-3.8]]]> : tensor<2x1x1xf32>
  %1 = nn.add %x, %0 : tensor<1x2x?x5xf32, #nn.dims<1, 2, length, 5>>
  %2 = nn.constant dense<[[[[3.2, -3.3, -2.2], [0.8, 3.3, -2.1]], [[-0.8, 0.8, -1.8], [2.8, 1.7, -3.4]]], [[[0.3, -1.8, 2.2], [3.8, -1.1, -3.3]], [[0.53, 1.53, -3.04], [-2.4, -3.7, -3.04]]], [[[3.6, 3.3, -0.8], [3.7, -3.4, -0.8]], [[3.9, -3.04, -1.4], [-0.8, -1.7, -3.6]]]]> : tensor<3x2x2x3xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<1x3x?x5xf32, #nn.dims<1, 3, length + 1, 5>>
  return %3 : tensor<1x3x?x5xf32, #nn.dims<1, 3, length + 1, 5>>
}

// CHECK-LABEL: @bias_per_column(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.conv {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]}
// CHECK-NEXT: return
func.func @bias_per_column(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x5x5xf32> {
  %0 = nn.constant dense<[-3.7, -2.8, -2.9, -3.3, 1.1]> : tensor<5xf32>
  %1 = nn.add %x, %0 : tensor<2x2x4x5xf32>
  %2 = nn.constant dense<[[[[3.8, 0.8, -3.9], [2.9, 2.03, 1.53]], [[2.8, -1.9, 1.2], [3.9, 1.53, -3.1]]], [[[-0.6, 3.4, -0.8], [-2.3, -2.2, 3.7]], [[3.53, -0.3, -3.7], [-3.54, 1.53, -1.7]]], [[[1.8, -1.1, -1.1], [-2.2, -2.7, -3.7]], [[3.7, -1.54, 1.1], [-3.6, -0.6, -2.04]]]]> : tensor<3x2x2x3xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<2x3x5x5xf32>
  return %3 : tensor<2x3x5x5xf32>
}

// CHECK-LABEL: @huge_bias(
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.conv {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]}
// CHECK-NEXT: return
func.func @huge_bias(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x5x5xf32> {
  %0 = nn.constant dense<1.0e+06> : tensor<f32>
  %1 = nn.sub %x, %0 : tensor<2x2x4x5xf32>
  %2 = nn.constant dense<[[[[1.8, -3.54, 3.8], [1.3, 0.7, -2.54]], [[-2.7, 3.1, 2.6], [2.9, -3.6, 3.6]]], [[[-3.7, 3.4, 2.9], [3.6, 0.3, 0.3]], [[3.2, 1.9, -3.04], [2.03, 3.6, -0.54]]], [[[2.7, -0.3, 0.8], [3.3, 1.3, -3.9]], [[-1.54, 3.2, 3.8], [-1.4, -3.9, -2.9]]]]> : tensor<3x2x2x3xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<2x3x5x5xf32>
  return %3 : tensor<2x3x5x5xf32>
}

// CHECK-LABEL: @large_shared_weights(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.conv {{.*}} {strides = [1], dilations = [1], low = [1], high = [1]}
// CHECK-NEXT: return
func.func @large_shared_weights(%x: tensor<1x1025x1xf32>) -> (tensor<1x1024x3xf32>, tensor<1024x1025x1xf32>) {
  %0 = nn.constant dense<2.0> : tensor<f32>
  %1 = nn.add %x, %0 : tensor<1x1025x1xf32>
  %2 = nn.constant dense<0.3> : tensor<1024x1025x1xf32>
  %3 = nn.conv %1, %2 {strides = [1], dilations = [1], low = [1], high = [1]} : tensor<1x1024x3xf32>
  return %3, %2 : tensor<1x1024x3xf32>, tensor<1024x1025x1xf32>
}
