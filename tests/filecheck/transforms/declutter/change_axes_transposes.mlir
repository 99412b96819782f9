// RUN: nnopt-opt %s -p 'nn-change-axes{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @through_elementwise_ops(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: nn.add {{.*}}, %y
// CHECK-NEXT: return
func.func @through_elementwise_ops(%x: tensor<2x3x4xf32>, %y: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = nn.transpose %x {perm = [1, 2, 0]} : tensor<3x4x2xf32>
  %1 = nn.constant dense<[[-0.4], [-2.8], [1.8], [-2.6]]> : tensor<4x1xf32>
  %2 = nn.mul %0, %1 : tensor<3x4x2xf32>
  %3 = nn.tanh %2 : tensor<3x4x2xf32>
  %4 = nn.transpose %y {perm = [1, 2, 0]} : tensor<3x4x2xf32>
  %5 = nn.add %3, %4 : tensor<3x4x2xf32>
  %6 = nn.transpose %5 {perm = [2, 0, 1]} : tensor<2x3x4xf32>
  return %6 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @through_softmax_slice_and_reduction(
// CHECK-NEXT: nn.softmax %x {over = [0]}
// CHECK-NEXT: nn.slice {{.*}} {axis = 1, start = 1, size = 2}
// CHECK-NEXT: nn.reduce_sum {{.*}} {over = [2]}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [1, 2, 0]}
// CHECK-NEXT: return
func.func @through_softmax_slice_and_reduction(%x: tensor<2x3x4xf32>) -> tensor<2x1x2xf32> {
  %0 = nn.transpose %x {perm = [1, 2, 0]} : tensor<3x4x2xf32>
  %1 = nn.softmax %0 {over = [2]} : tensor<3x4x2xf32>
  %2 = nn.slice %1 {axis = 0, start = 1, size = 2} : tensor<2x4x2xf32>
  %3 = nn.reduce_sum %2 {over = [1]} : tensor<2x1x2xf32>
  return %3 : tensor<2x1x2xf32>
}

// CHECK-LABEL: @through_concat(
// CHECK-NEXT: nn.concat %x, %y {axis = 0}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [1, 0]}
// CHECK-NEXT: return
func.func @through_concat(%x: tensor<2x3xf32>, %y: tensor<4x3xf32>) -> tensor<3x6xf32> {
  %0 = nn.transpose %x {perm = [1, 0]} : tensor<3x2xf32>
  %1 = nn.transpose %y {perm = [1, 0]} : tensor<3x4xf32>
  %2 = nn.concat %0, %1 {axis = 1} : tensor<3x6xf32>
  return %2 : tensor<3x6xf32>
}

// CHECK-LABEL: @different_perms(
// CHECK-NEXT: nn.transpose %x {perm = [1, 2, 0]}
// CHECK-NEXT: nn.transpose %x {perm = [2, 0, 1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @different_perms(%x: tensor<3x3x3xf32>) -> tensor<3x3x3xf32> {
  %0 = nn.transpose %x {perm = [1, 2, 0]} : tensor<3x3x3xf32>
  %1 = nn.transpose %x {perm = [2, 0, 1]} : tensor<3x3x3xf32>
  %2 = nn.add %0, %1 : tensor<3x3x3xf32>
  return %2 : tensor<3x3x3xf32>
}

// CHECK-LABEL: @operand_in_the_new_layout(
// CHECK-NEXT: nn.transpose %x {perm = [1, 0]}
// CHECK-NEXT: nn.add {{.*}}, %y
// CHECK-NEXT: return
func.func @operand_in_the_new_layout(%x: tensor<2x3xf32>, %y: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = nn.transpose %x {perm = [1, 0]} : tensor<3x2xf32>
  %1 = nn.add %0, %y : tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: @result_is_larger(
// CHECK-NEXT: nn.transpose %x {perm = [1, 0]}
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.transpose %y {perm = [1, 0]}
// CHECK-NEXT: nn.cast {{.*}} {dtype = f32}
// CHECK-NEXT: nn.transpose %x {perm = [1, 0]}
// CHECK-NEXT: nn.pad {{.*}} {low = [1, 1], high = [0, 0]}
// CHECK-NEXT: return
func.func @result_is_larger(%x: tensor<2x3xf32>, %y: tensor<2x3xi8>) -> (tensor<4x3x2xf32>, tensor<3x2xf32>, tensor<4x3xf32>) {
  %0 = nn.transpose %x {perm = [1, 0]} : tensor<3x2xf32>
  %1 = nn.constant dense<[[[2.2, -2.3], [-3.3, 1.8], [-3.1, 0.6]], [[-2.2, 1.5], [-0.3, 2.5], [-2.0, -0.3]], [[1.4, -3.5], [0.5, -3.4], [-3.5, 0.4]], [[0.7, -3.2], [0.4, 0.9], [-3.2, -2.8]]]> : tensor<4x3x2xf32>
  %2 = nn.mul %0, %1 : tensor<4x3x2xf32>
  %3 = nn.transpose %y {perm = [1, 0]} : tensor<3x2xi8>
  %4 = nn.cast %3 {dtype = f32} : tensor<3x2xf32>
  %5 = nn.transpose %x {perm = [1, 0]} : tensor<3x2xf32>
  %6 = nn.constant dense<0.0> : tensor<f32>
  %7 = nn.pad %5, %6 {low = [1, 1], high = [0, 0]} : tensor<4x3xf32>
  return %2, %4, %7 : tensor<4x3x2xf32>, tensor<3x2xf32>, tensor<4x3xf32>
}

// CHECK-LABEL: @around_a_pad(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [0, 1, 0], high = [0, 0, 2]}
// CHECK-NEXT: return
func.func @around_a_pad(%x: tensor<2x3x4xf32>) -> tensor<2x4x6xf32> {
  %0 = nn.transpose %x {perm = [1, 2, 0]} : tensor<3x4x2xf32>
  %1 = nn.constant dense<7.0> : tensor<f32>
  %2 = nn.pad %0, %1 {low = [1, 0, 0], high = [0, 2, 0]} : tensor<4x6x2xf32>
  %3 = nn.transpose %2 {perm = [2, 0, 1]} : tensor<2x4x6xf32>
  return %3 : tensor<2x4x6xf32>
}

// CHECK-LABEL: @around_a_sum(
// CHECK-NEXT: nn.transpose %y {perm = [1, 0]}
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: return
func.func @around_a_sum(%x: tensor<2x3xf32>, %y: tensor<3x2xf32>) -> tensor<2x3xf32> {
  %0 = nn.transpose %x {perm = [1, 0]} : tensor<3x2xf32>
  %1 = nn.add %0, %y : tensor<3x2xf32>
  %2 = nn.transpose %1 {perm = [1, 0]} : tensor<2x3xf32>
  return %2 : tensor<2x3xf32>
}

// CHECK-LABEL: @around_but_not_cancelling(
// CHECK-NEXT: nn.transpose %x {perm = [1, 2, 0]}
// CHECK-NEXT: nn.add {{.*}}, %y
// CHECK-NEXT: nn.transpose {{.*}} {perm = [1, 2, 0]}
// CHECK-NEXT: return
func.func @around_but_not_cancelling(%x: tensor<2x3x4xf32>, %y: tensor<3x4x2xf32>) -> tensor<4x2x3xf32> {
  %0 = nn.transpose %x {perm = [1, 2, 0]} : tensor<3x4x2xf32>
  %1 = nn.add %0, %y : tensor<3x4x2xf32>
  %2 = nn.transpose %1 {perm = [1, 2, 0]} : tensor<4x2x3xf32>
  return %2 : tensor<4x2x3xf32>
}

// CHECK-LABEL: @around_two_others(
// CHECK-NEXT: nn.transpose %x {perm = [1, 0]}
// CHECK-NEXT: nn.select %c, {{.*}}, %y
// CHECK-NEXT: nn.transpose {{.*}} {perm = [1, 0]}
// CHECK-NEXT: return
func.func @around_two_others(%c: tensor<3x2xi1>, %x: tensor<2x3xf32>, %y: tensor<3x2xf32>) -> tensor<2x3xf32> {
  %0 = nn.transpose %x {perm = [1, 0]} : tensor<3x2xf32>
  %1 = nn.select %c, %0, %y : tensor<3x2xf32>
  %2 = nn.transpose %1 {perm = [1, 0]} : tensor<2x3xf32>
  return %2 : tensor<2x3xf32>
}

// CHECK-LABEL: @before_a_pad(
// CHECK-NEXT: nn.transpose %x {perm = [1, 0]}
// CHECK-NEXT: nn.pad {{.*}} {low = [0, 1], high = [2, 0]}
// CHECK-NEXT: return
func.func @before_a_pad(%x: tensor<2x3xf32>) -> tensor<5x3xf32> {
  %0 = nn.constant dense<7.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [1, 0], high = [0, 2]} : tensor<3x5xf32>
  %2 = nn.transpose %1 {perm = [1, 0]} : tensor<5x3xf32>
  return %2 : tensor<5x3xf32>
}

// CHECK-LABEL: @pad_that_adds_nothing(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [1, 0, 0], high = [0, 2, 0]}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [1, 0, 2]}
// CHECK-NEXT: return
func.func @pad_that_adds_nothing(%x: tensor<2x3x0xf32>) -> tensor<5x3x0xf32> {
  %0 = nn.constant dense<7.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [1, 0, 0], high = [0, 2, 0]} : tensor<3x5x0xf32>
  %2 = nn.transpose %1 {perm = [1, 0, 2]} : tensor<5x3x0xf32>
  return %2 : tensor<5x3x0xf32>
}

// CHECK-LABEL: @into_an_einsum(
// CHECK-NEXT: nn.relu %x
// CHECK-NEXT: nn.einsum {{.*}}, %y {equation = "km,kn->nm"}
// CHECK-NEXT: return
func.func @into_an_einsum(%x: tensor<3x2xf32>, %y: tensor<3x4xf32>) -> tensor<4x2xf32> {
  %0 = nn.transpose %x {perm = [1, 0]} : tensor<2x3xf32>
  %1 = nn.relu %0 : tensor<2x3xf32>
  %2 = nn.einsum %1, %y {equation = "mk,kn->mn"} : tensor<2x4xf32>
  %3 = nn.transpose %2 {perm = [1, 0]} : tensor<4x2xf32>
  return %3 : tensor<4x2xf32>
}

// CHECK-LABEL: @into_a_filter(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [2, 1], dilations = [1, 1], low = [1, 0], high = [1, 0]}
// CHECK-NEXT: return
func.func @into_a_filter(%x: tensor<1x2x6x5xf32>) -> tensor<1x3x3x4xf32> {
  %0 = nn.transpose %x {perm = [0, 1, 3, 2]} : tensor<1x2x5x6xf32>
  %1 = nn.constant dense<[[[[3.6, 3.4, 3.3], [-3.4, -0.5, -3.3]], [[-3.7, 1.2, -0.9], [0.5, -3.2, 3.8]]], [[[-2.5, 2.5, -3.2], [0.3, 3.3, -3.6]], [[0.7, 3.9, 3.4], [1.3, -2.0, -3.3]]], [[[3.6, -0.6, -2.7], [1.9, 1.5, 3.3]], [[2.8, 1.8, -3.5], [2.2, -3.4, -0.7]]]]> : tensor<3x2x2x3xf32>
  %2 = nn.conv %0, %1 {strides = [1, 2], dilations = [1, 1], low = [0, 1], high = [0, 1]} : tensor<1x3x4x3xf32>
  %3 = nn.transpose %2 {perm = [0, 1, 3, 2]} : tensor<1x3x3x4xf32>
  return %3 : tensor<1x3x3x4xf32>
}

// CHECK-LABEL: @channels_into_a_conv(
// CHECK-NEXT: nn.transpose %x {perm = [0, 3, 1, 2]}
// CHECK-NEXT: nn.conv
// CHECK-NEXT: return
func.func @channels_into_a_conv(%x: tensor<1x4x5x2xf32>) -> tensor<1x3x3x3xf32> {
  %0 = nn.transpose %x {perm = [0, 3, 1, 2]} : tensor<1x2x4x5xf32>
  %1 = nn.constant dense<[[[[3.6, -1.3, 1.2], [-2.0, -3.6, -0.7]], [[-1.2, 2.2, 1.1], [1.8, 1.5, -0.5]]], [[[-0.4, 0.6, -2.7], [3.9, -3.7, -2.8]], [[3.7, -1.9, 2.3], [2.6, -1.7, -1.3]]], [[[-2.8, -1.4, -2.3], [-0.5, 1.5, -0.4]], [[-2.5, 3.2, 3.5], [3.3, -3.7, 0.3]]]]> : tensor<3x2x2x3xf32>
  %2 = nn.conv %0, %1 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x3x3x3xf32>
  return %2 : tensor<1x3x3x3xf32>
}

// CHECK-LABEL: @conv_with_channels_last(
// CHECK-NEXT: nn.transpose %x {perm = [0, 1, 3, 2]}
// CHECK-NEXT: nn.conv {{.*}} {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true}
// CHECK-NEXT: return
func.func @conv_with_channels_last(%x: tensor<1x4x2x5xf32>) -> tensor<1x3x3x3xf32> {
  %0 = nn.transpose %x {perm = [0, 1, 3, 2]} : tensor<1x4x5x2xf32>
  %1 = nn.constant dense<[[[[-0.4, 2.8, -1.8], [2.6, -1.2, -0.7]], [[-2.5, 0.7, -0.7], [2.7, 2.7, 3.4]]], [[[-1.9, 1.5, 1.5], [-1.1, -0.6, 2.9]], [[3.1, -2.0, -2.8], [1.8, -3.0, 1.5]]], [[[-2.0, 0.5, 0.9], [1.9, -0.8, 1.4]], [[-0.3, 1.7, 0.8], [-2.2, -1.5, -2.8]]]]> : tensor<3x2x2x3xf32>
  %2 = nn.conv %0, %1 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true} : tensor<1x3x3x3xf32>
  return %2 : tensor<1x3x3x3xf32>
}

// CHECK-LABEL: @residual_network_in_another_layout(
// CHECK-NEXT: nn.transpose %x {perm = [0, 3, 1, 2]}
// CHECK-NEXT: nn.conv {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.relu
// CHECK-NEXT: nn.conv {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.relu
// CHECK-NEXT: nn.transpose {{.*}} {perm = [0, 2, 3, 1]}
// CHECK-NEXT: return
func.func @residual_network_in_another_layout(%x: tensor<?x4x5x2xf32, #nn.dims<batch, 4, 5, 2>>) -> tensor<?x4x5x2xf32, #nn.dims<batch, 4, 5, 2>> {
  %0 = nn.transpose %x {perm = [0, 3, 1, 2]} : tensor<?x2x4x5xf32, #nn.dims<batch, 2, 4, 5>>
  %1 = nn.constant dense<[[[[0.5, -0.3, 0.7], [3.5, 0.7, -1.1], [0.3, -2.7, -0.6]], [[2.0, 1.2, 3.2], [-0.7, -3.5, -1.6], [3.6, 2.1, -2.2]]], [[[2.6, 3.8, 0.9], [3.6, 3.0, -2.8], [-1.6, 3.1, 1.5]], [[-0.9, -3.7, 3.5], [0.7, -3.9, -3.4], [-3.6, 2.6, -0.7]]]]> : tensor<2x2x3x3xf32>
  %2 = nn.conv %0, %1 {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<?x2x4x5xf32, #nn.dims<batch, 2, 4, 5>>
  %3 = nn.transpose %2 {perm = [0, 2, 3, 1]} : tensor<?x4x5x2xf32, #nn.dims<batch, 4, 5, 2>>
  %4 = nn.constant dense<[2.8, -2.2]> : tensor<2xf32>
  %5 = nn.add %3, %4 : tensor<?x4x5x2xf32, #nn.dims<batch, 4, 5, 2>>
  %6 = nn.relu %5 : tensor<?x4x5x2xf32, #nn.dims<batch, 4, 5, 2>>
  %7 = nn.transpose %6 {perm = [0, 3, 1, 2]} : tensor<?x2x4x5xf32, #nn.dims<batch, 2, 4, 5>>
  %8 = nn.constant dense<[[[[0.7, -2.1, 0.7], [-3.7, -1.7, -0.3], [-1.9, 2.5, -3.1]], [[-3.7, 1.3, -1.7], [-2.5, 1.5, -1.9], [-2.3, 3.3, 0.9]]], [[[3.7, -0.4, -1.7], [-3.2, 1.8, -2.2], [-3.1, 3.7, -2.7]], [[1.5, -1.6, 2.6], [-3.0, 0.9, 1.1], [-2.3, 0.7, 1.5]]]]> : tensor<2x2x3x3xf32>
  %9 = nn.conv %7, %8 {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<?x2x4x5xf32, #nn.dims<batch, 2, 4, 5>>
  %10 = nn.transpose %9 {perm = [0, 2, 3, 1]} : tensor<?x4x5x2xf32, #nn.dims<batch, 4, 5, 2>>
  %11 = nn.add %10, %6 : tensor<?x4x5x2xf32, #nn.dims<batch, 4, 5, 2>>
  %12 = nn.relu %11 : tensor<?x4x5x2xf32, #nn.dims<batch, 4, 5, 2>>
  return %12 : tensor<?x4x5x2xf32, #nn.dims<batch, 4, 5, 2>>
}

// CHECK-LABEL: @value_with_two_users(
// CHECK-NEXT: nn.tanh %x
// CHECK-NEXT: nn.softmax %x {over = [1]}
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @value_with_two_users(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = nn.transpose %x {perm = [1, 2, 0]} : tensor<3x4x2xf32>
  %1 = nn.tanh %0 : tensor<3x4x2xf32>
  %2 = nn.softmax %0 {over = [0]} : tensor<3x4x2xf32>
  %3 = nn.mul %1, %2 : tensor<3x4x2xf32>
  %4 = nn.transpose %3 {perm = [2, 0, 1]} : tensor<2x3x4xf32>
  return %4 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @two_users_that_stay_apart(
// CHECK-NEXT: nn.transpose %x {perm = [1, 0]}
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: nn.exp
// CHECK-NEXT: return
func.func @two_users_that_stay_apart(%x: tensor<2x3xf32>) -> (tensor<3x2xf32>, tensor<3x2xf32>) {
  %0 = nn.transpose %x {perm = [1, 0]} : tensor<3x2xf32>
  %1 = nn.tanh %0 : tensor<3x2xf32>
  %2 = nn.exp %0 : tensor<3x2xf32>
  return %1, %2 : tensor<3x2xf32>, tensor<3x2xf32>
}

// CHECK-LABEL: @keys_flattened_to_be_transposed(
// CHECK-NEXT: return %k
func.func @keys_flattened_to_be_transposed(%k: tensor<?x3x?x4xf32, #nn.dims<batch, 3, length, 4>>) -> tensor<?x3x?x4xf32, #nn.dims<batch, 3, length, 4>> {
  %0 = nn.reshape %k {shape = [3 * batch, length, 4]} : tensor<?x?x4xf32, #nn.dims<3 * batch, length, 4>>
  %1 = nn.transpose %0 {perm = [0, 2, 1]} : tensor<?x4x?xf32, #nn.dims<3 * batch, 4, length>>
  %2 = nn.reshape %1 {shape = [batch, 3, 4, length]} : tensor<?x3x4x?xf32, #nn.dims<batch, 3, 4, length>>
  %3 = nn.transpose %2 {perm = [0, 1, 3, 2]} : tensor<?x3x?x4xf32, #nn.dims<batch, 3, length, 4>>
  return %3 : tensor<?x3x?x4xf32, #nn.dims<batch, 3, length, 4>>
}

// CHECK-LABEL: @heads_merged(
// CHECK-NEXT: nn.transpose %x {perm = [1, 0, 2]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [3, 8]}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [1, 0]}
// CHECK-NEXT: return
func.func @heads_merged(%x: tensor<2x3x4xf32>) -> tensor<8x3xf32> {
  %0 = nn.transpose %x {perm = [1, 0, 2]} : tensor<3x2x4xf32>
  %1 = nn.reshape %0 {shape = [3, 8]} : tensor<3x8xf32>
  %2 = nn.transpose %1 {perm = [1, 0]} : tensor<8x3xf32>
  return %2 : tensor<8x3xf32>
}
