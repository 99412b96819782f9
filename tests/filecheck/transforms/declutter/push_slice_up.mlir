// RUN: nnopt-opt %s -p 'nn-push-slice-up{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @elementwise(
// CHECK-NEXT: nn.slice %x {axis = 1, start = 5, size = 2, step = -2}
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: nn.slice %y {axis = 1, start = 5, size = 2, step = -2}
// CHECK-NEXT: nn.cast {{.*}} {dtype = f32}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @elementwise(%x: tensor<4x6xf32>, %y: tensor<4x6xi32>) -> tensor<4x2xf32> {
  %0 = nn.tanh %x : tensor<4x6xf32>
  %1 = nn.cast %y {dtype = f32} : tensor<4x6xf32>
  %2 = nn.add %0, %1 : tensor<4x6xf32>
  %3 = nn.slice %2 {axis = 1, start = 5, size = 2, step = -2} : tensor<4x2xf32>
  return %3 : tensor<4x2xf32>
}

// CHECK-LABEL: @broadcast_operand_stays_whole(
// CHECK-NEXT: nn.slice %x {axis = 0, start = 1, size = 2}
// CHECK-NEXT: nn.mul {{.*}}, %y
// CHECK-NEXT: nn.add {{.*}}, %z
// CHECK-NEXT: return
func.func @broadcast_operand_stays_whole(%x: tensor<4x6xf32>, %y: tensor<1x6xf32>, %z: tensor<6xf32>) -> tensor<2x6xf32> {
  %0 = nn.mul %x, %y : tensor<4x6xf32>
  %1 = nn.add %0, %z : tensor<4x6xf32>
  %2 = nn.slice %1 {axis = 0, start = 1, size = 2} : tensor<2x6xf32>
  return %2 : tensor<2x6xf32>
}

// CHECK-LABEL: @rows_of_a_product(
// CHECK-NEXT: nn.slice %x {axis = 1, start = length - 1, size = 1}
// CHECK-NEXT: nn.einsum {{.*}} {equation = "bmk,kn->bmn"}
// CHECK-NEXT: nn.layer_norm {{.*}} {over = [2], epsilon = 1.0e-05}
// CHECK-NEXT: return
func.func @rows_of_a_product(%x: tensor<?x?x3xf32, #nn.dims<batch, length, 3>>) -> tensor<?x1x4xf32, #nn.dims<batch, 1, 4>> {
  %0 = nn.constant dense<[[3.0, -3.4, 0.6, 0.8], [-1.9, 2.3, -3.1, -1.6], [0.4, 1.5, -1.9, 1.7]]> : tensor<3x4xf32>
  %1 = nn.einsum %x, %0 {equation = "bmk,kn->bmn"} : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %2 = nn.layer_norm %1 {over = [2], epsilon = 1.0e-05} : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %3 = nn.slice %2 {axis = 1, start = length - 1, size = 1} : tensor<?x1x4xf32, #nn.dims<batch, 1, 4>>
  return %3 : tensor<?x1x4xf32, #nn.dims<batch, 1, 4>>
}

// CHECK-LABEL: @columns_of_a_product(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @columns_of_a_product(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[[3.6, -1.3, 1.2, 2.0, -3.6, -0.7], [1.2, -2.2, 1.1, -1.8, -1.5, -0.5], [0.4, 0.6, 2.7, 3.9, 3.7, -2.8]]> : tensor<3x6xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<2x6xf32>
  %2 = nn.slice %1 {axis = 1, start = 2, size = 3} : tensor<2x3xf32>
  return %2 : tensor<2x3xf32>
}

// CHECK-LABEL: @open_range_of_weights(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.slice {{.*}} {axis = 1, start = 0, size = n}
// CHECK-NEXT: return
func.func @open_range_of_weights(%x: tensor<2x3xf32>, %y: tensor<?xf32, #nn.dims<n>>) -> tensor<2x?xf32, #nn.dims<2, n>> {
  %0 = nn.constant dense<[[-1.4, 3.1, 1.7, -2.5, 2.0, 2.9, -1.5, -0.6, -1.3], [-2.6, 2.5, -3.9, -1.1, 1.8, -3.8, -0.7, 2.8, 3.8], [-3.6, 2.8, -3.6, 1.5, -3.0, 2.7, -2.1, 3.9, 3.4]]> : tensor<3x9xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<2x9xf32>
  %2 = nn.slice %1 {axis = 1, start = 0, size = n} : tensor<2x?xf32, #nn.dims<2, n>>
  return %2 : tensor<2x?xf32, #nn.dims<2, n>>
}

// CHECK-LABEL: @transpose_and_reduction(
// CHECK-NEXT: nn.slice %x {axis = 2, start = 1, size = 2}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [2, 0, 1]}
// CHECK-NEXT: nn.reduce_sum {{.*}} {over = [1]}
// CHECK-NEXT: return
func.func @transpose_and_reduction(%x: tensor<4x5x6xf32>) -> tensor<2x1x5xf32> {
  %0 = nn.transpose %x {perm = [2, 0, 1]} : tensor<6x4x5xf32>
  %1 = nn.reduce_sum %0 {over = [1]} : tensor<6x1x5xf32>
  %2 = nn.slice %1 {axis = 0, start = 1, size = 2} : tensor<2x1x5xf32>
  return %2 : tensor<2x1x5xf32>
}

// CHECK-LABEL: @along_a_softmax(
// CHECK-NEXT: nn.softmax %x {over = [1]}
// CHECK-NEXT: nn.slice {{.*}} {axis = 1, start = 1, size = 2}
// CHECK-NEXT: return
func.func @along_a_softmax(%x: tensor<4x6xf32>) -> tensor<4x2xf32> {
  %0 = nn.softmax %x {over = [1]} : tensor<4x6xf32>
  %1 = nn.slice %0 {axis = 1, start = 1, size = 2} : tensor<4x2xf32>
  return %1 : tensor<4x2xf32>
}

// CHECK-LABEL: @along_an_image(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.slice {{.*}} {axis = 2, start = 1, size = 1}
// CHECK-NEXT: return
func.func @along_an_image(%x: tensor<2x2x4x5xf32>) -> tensor<2x3x1x3xf32> {
  %0 = nn.constant dense<[[[[0.8, 3.3, 2.7], [-1.6, 0.6, -2.9]], [[-1.5, 3.4, 1.5], [2.6, -0.9, -2.3]]], [[[-0.5, 3.1, 0.6], [-2.9, -3.1, -2.0]], [[-3.2, 2.4, -3.5], [-3.0, -3.6, -0.5]]], [[[0.3, 2.6, -2.9], [3.0, 3.3, 1.7]], [[3.3, 2.1, 0.9], [1.1, -3.2, -2.7]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  %2 = nn.slice %1 {axis = 2, start = 1, size = 1} : tensor<2x3x1x3xf32>
  return %2 : tensor<2x3x1x3xf32>
}

// CHECK-LABEL: @causal_convolution(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1], dilations = [2], low = [4], high = [0]}
// CHECK-NEXT: nn.relu
// CHECK-NEXT: return
func.func @causal_convolution(%x: tensor<1x2x?xf32, #nn.dims<1, 2, length>>) -> tensor<1x3x?xf32, #nn.dims<1, 3, length>>
    attributes {nn.guards = #nn.guards<[length - 1, "ge"]>} {
  %0 = nn.constant dense<[[[-3.6, -1.7, 1.5], [-2.9, 3.5, 1.3]], [[1.6, 0.6, 3.8], [3.8, 2.8, 2.3]], [[-2.3, -2.6, 3.0], [2.4, -3.2, 2.0]]]> : tensor<3x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1], dilations = [2], low = [4], high = [4]} : tensor<1x3x?xf32, #nn.dims<1, 3, length + 4>>
  %2 = nn.relu %1 : tensor<1x3x?xf32, #nn.dims<1, 3, length + 4>>
  %3 = nn.slice %2 {axis = 2, start = 0, size = length} : tensor<1x3x?xf32, #nn.dims<1, 3, length>>
  return %3 : tensor<1x3x?xf32, #nn.dims<1, 3, length>>
}

// CHECK-LABEL: @border_of_a_strided_convolution(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [2], dilations = [1], low = [1], high = [1]}
// CHECK-NEXT: return
func.func @border_of_a_strided_convolution(%x: tensor<1x2x9xf32>) -> tensor<1x3x5xf32> {
  %0 = nn.constant dense<[[[2.3, -3.6, -2.1], [0.5, 2.4, 2.7]], [[-0.5, 2.0, -1.6], [-2.8, -2.8, -0.4]], [[0.9, -0.4, 3.1], [-0.9, -3.5, -3.9]]]> : tensor<3x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [2], dilations = [1], low = [3], high = [3]} : tensor<1x3x7xf32>
  %2 = nn.slice %1 {axis = 2, start = 1, size = 5} : tensor<1x3x5xf32>
  return %2 : tensor<1x3x5xf32>
}

// CHECK-LABEL: @border_with_channels_last(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1], channels_last = true}
// CHECK-NEXT: nn.slice {{.*}} {axis = 2, start = 0, size = 4}
// CHECK-NEXT: return
func.func @border_with_channels_last(%x: tensor<1x4x5x2xf32>) -> tensor<1x5x4x3xf32> {
  %0 = nn.constant dense<[[[[-2.1, -0.8, 3.4], [-0.3, -1.1, -1.1]], [[2.3, -1.6, -0.8], [0.3, 2.5, 1.5]]], [[[1.2, 3.9, -2.3], [3.2, 2.8, 0.7]], [[1.5, -1.1, -0.6], [-3.1, -0.4, -3.6]]], [[[1.3, -1.6, -0.8], [3.2, -1.8, 0.8]], [[2.8, 2.3, 1.9], [-2.5, -2.9, -3.2]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1], channels_last = true} : tensor<1x5x5x3xf32>
  %2 = nn.slice %1 {axis = 2, start = 0, size = 4} : tensor<1x5x4x3xf32>
  return %2 : tensor<1x5x4x3xf32>
}

// CHECK-LABEL: @reversal(
// CHECK-NEXT: nn.add %x, %y
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 3, size = 4, step = -1}
// CHECK-NEXT: return
func.func @reversal(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = nn.add %x, %y : tensor<4xf32>
  %1 = nn.slice %0 {axis = 0, start = 3, size = 4, step = -1} : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @queries(
// CHECK-NEXT: nn.slice %q {axis = 1, start = 0, size = 1}
// CHECK-NEXT: nn.slice %m {axis = 0, start = 0, size = 1}
// CHECK-NEXT: nn.attention {{.*}}, %k, %v, {{.*}} {scale = 0.5}
// CHECK-NEXT: return
func.func @queries(%q: tensor<2x3x4xf32>, %k: tensor<2x5x4xf32>, %v: tensor<2x5x6xf32>, %m: tensor<3x5xf32>) -> tensor<2x1x6xf32> {
  %0 = nn.attention %q, %k, %v, %m {scale = 0.5} : tensor<2x3x6xf32>
  %1 = nn.slice %0 {axis = 1, start = 0, size = 1} : tensor<2x1x6xf32>
  return %1 : tensor<2x1x6xf32>
}

// CHECK-LABEL: @columns_of_an_attention(
// CHECK-NEXT: nn.attention %q, %k, %v, {{.*}} {scale = 0.5}
// CHECK-NEXT: nn.slice {{.*}} {axis = 2, start = 0, size = 1}
// CHECK-NEXT: return
func.func @columns_of_an_attention(%q: tensor<2x3x4xf32>, %k: tensor<2x5x4xf32>, %v: tensor<2x5x6xf32>) -> tensor<2x3x1xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.attention %q, %k, %v, %0 {scale = 0.5} : tensor<2x3x6xf32>
  %2 = nn.slice %1 {axis = 2, start = 0, size = 1} : tensor<2x3x1xf32>
  return %2 : tensor<2x3x1xf32>
}

// CHECK-LABEL: @broadcast(
// CHECK-NEXT: nn.slice %x {axis = 1, start = 1, size = 3}
// CHECK-NEXT: nn.broadcast {{.*}} {shape = [3, 2, 3]}
// CHECK-NEXT: return
func.func @broadcast(%x: tensor<1x6xf32>) -> tensor<3x2x3xf32> {
  %0 = nn.broadcast %x {shape = [3, 4, 6]} : tensor<3x4x6xf32>
  %1 = nn.slice %0 {axis = 2, start = 1, size = 3} : tensor<3x4x3xf32>
  %2 = nn.slice %1 {axis = 1, start = 1, size = 2} : tensor<3x2x3xf32>
  return %2 : tensor<3x2x3xf32>
}

// CHECK-LABEL: @reshape_that_keeps_the_axis(
// CHECK-NEXT: nn.slice %x {axis = 0, start = 4, size = 2, step = -3}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [2, 6]}
// CHECK-NEXT: return
func.func @reshape_that_keeps_the_axis(%x: tensor<5x2x3xf32>) -> tensor<2x6xf32> {
  %0 = nn.reshape %x {shape = [5, 6]} : tensor<5x6xf32>
  %1 = nn.slice %0 {axis = 0, start = 4, size = 2, step = -3} : tensor<2x6xf32>
  return %1 : tensor<2x6xf32>
}

// CHECK-LABEL: @reshape_that_splits_the_axis(
// CHECK-NEXT: nn.slice %x {axis = 1, start = 4, size = 8}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [2, 2, 4]}
// CHECK-NEXT: return
func.func @reshape_that_splits_the_axis(%x: tensor<2x12xf32>) -> tensor<2x2x4xf32> {
  %0 = nn.reshape %x {shape = [2, 3, 4]} : tensor<2x3x4xf32>
  %1 = nn.slice %0 {axis = 1, start = 1, size = 2} : tensor<2x2x4xf32>
  return %1 : tensor<2x2x4xf32>
}

// CHECK-LABEL: @inner_axis_of_a_split(
// CHECK-NEXT: nn.reshape %x {shape = [2, 3, 4]}
// CHECK-NEXT: nn.slice {{.*}} {axis = 2, start = 1, size = 2}
// CHECK-NEXT: return
func.func @inner_axis_of_a_split(%x: tensor<2x12xf32>) -> tensor<2x3x2xf32> {
  %0 = nn.reshape %x {shape = [2, 3, 4]} : tensor<2x3x4xf32>
  %1 = nn.slice %0 {axis = 2, start = 1, size = 2} : tensor<2x3x2xf32>
  return %1 : tensor<2x3x2xf32>
}

// CHECK-LABEL: @across_a_concat(
// CHECK-NEXT: nn.slice %x {axis = 0, start = 1, size = 2}
// CHECK-NEXT: nn.slice %y {axis = 0, start = 1, size = 2}
// CHECK-NEXT: nn.concat {{.*}} {axis = 1}
// CHECK-NEXT: return
func.func @across_a_concat(%x: tensor<4x2xf32>, %y: tensor<4x3xf32>) -> tensor<2x5xf32> {
  %0 = nn.concat %x, %y {axis = 1} : tensor<4x5xf32>
  %1 = nn.slice %0 {axis = 0, start = 1, size = 2} : tensor<2x5xf32>
  return %1 : tensor<2x5xf32>
}

// CHECK-LABEL: @along_a_concat(
// CHECK-NEXT: nn.slice %z {axis = 0, start = 0, size = 2}
// CHECK-NEXT: nn.concat %y, {{.*}} {axis = 0}
// CHECK-NEXT: return
func.func @along_a_concat(%x: tensor<2xf32>, %y: tensor<3xf32>, %z: tensor<4xf32>) -> tensor<5xf32> {
  %0 = nn.concat %x, %y, %z {axis = 0} : tensor<9xf32>
  %1 = nn.slice %0 {axis = 0, start = 2, size = 5} : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @along_an_open_concat(
// CHECK-NEXT: nn.concat %x, %y {axis = 0}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 1, size = 2}
// CHECK-NEXT: return
func.func @along_an_open_concat(%x: tensor<?xf32, #nn.dims<n>>, %y: tensor<3xf32>) -> tensor<2xf32> {
  %0 = nn.concat %x, %y {axis = 0} : tensor<?xf32, #nn.dims<n + 3>>
  %1 = nn.slice %0 {axis = 0, start = 1, size = 2} : tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: @past_another_slice(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: nn.slice {{.*}} {axis = 3, start = 0, size = 2}
// CHECK-NEXT: return
func.func @past_another_slice(%x: tensor<2x2x4x5xf32>) -> tensor<2x2x3x2xf32> {
  %0 = nn.constant dense<[[[[3.6, 1.7, 1.5], [2.9, 3.5, -1.3]], [[1.6, 0.6, 3.8], [3.8, 2.8, -2.3]]], [[[-2.3, 2.6, 3.0], [-2.4, -3.2, -2.0]], [[1.6, 0.7, 3.2], [1.4, -2.7, 3.0]]], [[[-2.8, -3.6, 2.8], [3.5, 3.0, -3.8]], [[2.0, 0.3, 2.5], [-3.0, -0.8, 2.7]]]]> : tensor<3x2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<2x3x3x3xf32>
  %2 = nn.slice %1 {axis = 3, start = 0, size = 2} : tensor<2x3x3x2xf32>
  %3 = nn.slice %2 {axis = 1, start = 0, size = 2} : tensor<2x2x3x2xf32>
  return %3 : tensor<2x2x3x2xf32>
}

// CHECK-LABEL: @whole_value_is_needed(
// CHECK-NEXT: nn.tanh %x
// CHECK-NEXT: nn.slice {{.*}} {axis = 1, start = 0, size = 2}
// CHECK-NEXT: return
func.func @whole_value_is_needed(%x: tensor<4x6xf32>) -> (tensor<4x2xf32>, tensor<4x6xf32>) {
  %0 = nn.tanh %x : tensor<4x6xf32>
  %1 = nn.slice %0 {axis = 1, start = 0, size = 2} : tensor<4x2xf32>
  return %1, %0 : tensor<4x2xf32>, tensor<4x6xf32>
}

// CHECK-LABEL: @gates(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.sigmoid
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @gates(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %0 = nn.constant dense<[[-2.7, 3.2, -0.3, 3.2, 2.0, -2.2], [-2.6, -1.3, -3.9, 0.4, -1.3, 1.7], [2.4, 1.8, -0.7, -0.4, 0.3, -0.4]]> : tensor<3x6xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<2x6xf32>
  %2 = nn.constant dense<[2.7, -2.8, -2.7, 0.5, -3.8, -2.3]> : tensor<6xf32>
  %3 = nn.add %1, %2 : tensor<2x6xf32>
  %4 = nn.slice %3 {axis = 1, start = 0, size = 2} : tensor<2x2xf32>
  %5 = nn.sigmoid %4 : tensor<2x2xf32>
  %6 = nn.slice %3 {axis = 1, start = 2, size = 2} : tensor<2x2xf32>
  %7 = nn.tanh %6 : tensor<2x2xf32>
  %8 = nn.mul %5, %7 : tensor<2x2xf32>
  %9 = nn.slice %3 {axis = 1, start = 4, size = 2} : tensor<2x2xf32>
  %10 = nn.add %8, %9 : tensor<2x2xf32>
  return %10 : tensor<2x2xf32>
}

// CHECK-LABEL: @residual(
// CHECK-NEXT: nn.slice %x {axis = 0, start = 0, size = 1}
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: nn.exp
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @residual(%x: tensor<5x3xf32>) -> tensor<1x3xf32> {
  %0 = nn.tanh %x : tensor<5x3xf32>
  %1 = nn.exp %0 : tensor<5x3xf32>
  %2 = nn.add %0, %1 : tensor<5x3xf32>
  %3 = nn.slice %2 {axis = 0, start = 0, size = 1} : tensor<1x3xf32>
  return %3 : tensor<1x3xf32>
}

// CHECK-LABEL: @overlapping_slices(
// CHECK-NEXT: nn.tanh %x
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 0, size = 4}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 2, size = 4}
// CHECK-NEXT: return
func.func @overlapping_slices(%x: tensor<6xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = nn.tanh %x : tensor<6xf32>
  %1 = nn.slice %0 {axis = 0, start = 0, size = 4} : tensor<4xf32>
  %2 = nn.slice %0 {axis = 0, start = 2, size = 4} : tensor<4xf32>
  return %1, %2 : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @slices_of_two_axes(
// CHECK-NEXT: nn.tanh %x
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 0, size = 1}
// CHECK-NEXT: nn.slice {{.*}} {axis = 1, start = 2, size = 2}
// CHECK-NEXT: return
func.func @slices_of_two_axes(%x: tensor<4x6xf32>) -> (tensor<1x6xf32>, tensor<4x2xf32>) {
  %0 = nn.tanh %x : tensor<4x6xf32>
  %1 = nn.slice %0 {axis = 0, start = 0, size = 1} : tensor<1x6xf32>
  %2 = nn.slice %0 {axis = 1, start = 2, size = 2} : tensor<4x2xf32>
  return %1, %2 : tensor<1x6xf32>, tensor<4x2xf32>
}

// CHECK-LABEL: @too_many_pieces(
// CHECK-NEXT: nn.tanh %x
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 0, size = 1}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 1, size = 1}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 2, size = 1}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 3, size = 1}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 4, size = 1}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 5, size = 1}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 6, size = 1}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 7, size = 1}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 8, size = 1}
// CHECK-NEXT: return
func.func @too_many_pieces(%x: tensor<9xf32>) -> (tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) {
  %0 = nn.tanh %x : tensor<9xf32>
  %1 = nn.slice %0 {axis = 0, start = 0, size = 1} : tensor<1xf32>
  %2 = nn.slice %0 {axis = 0, start = 1, size = 1} : tensor<1xf32>
  %3 = nn.slice %0 {axis = 0, start = 2, size = 1} : tensor<1xf32>
  %4 = nn.slice %0 {axis = 0, start = 3, size = 1} : tensor<1xf32>
  %5 = nn.slice %0 {axis = 0, start = 4, size = 1} : tensor<1xf32>
  %6 = nn.slice %0 {axis = 0, start = 5, size = 1} : tensor<1xf32>
  %7 = nn.slice %0 {axis = 0, start = 6, size = 1} : tensor<1xf32>
  %8 = nn.slice %0 {axis = 0, start = 7, size = 1} : tensor<1xf32>
  %9 = nn.slice %0 {axis = 0, start = 8, size = 1} : tensor<1xf32>
  return %1, %2, %3, %4, %5, %6, %7, %8, %9 : tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>
}

// CHECK-LABEL: @gather_of_a_quantized_table(
// CHECK-NEXT: nn.gather {{.*}}, %ids {axis = 0}
// CHECK-NEXT: nn.cast {{.*}} {dtype = f32}
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @gather_of_a_quantized_table(%ids: tensor<?x?xi64, #nn.dims<batch, length>>) -> tensor<?x?x1000xf32, #nn.dims<batch, length, 1000>> {
  %0 = nn.constant dense<3> : tensor<1100x1000xi8>
  %1 = nn.cast %0 {dtype = f32} : tensor<1100x1000xf32>
  %2 = nn.constant dense<0.5> : tensor<1000xf32>
  %3 = nn.mul %1, %2 : tensor<1100x1000xf32>
  %4 = nn.gather %3, %ids {axis = 0} : tensor<?x?x1000xf32, #nn.dims<batch, length, 1000>>
  return %4 : tensor<?x?x1000xf32, #nn.dims<batch, length, 1000>>
}

// CHECK-LABEL: @gather_with_broadcast_operands(
// CHECK-NEXT: nn.gather %x, %ids {axis = 1}
// CHECK-NEXT: nn.reshape %y {shape = [4, 1, 1, 3]}
// CHECK-NEXT: nn.gather %z, %ids {axis = 0}
// CHECK-NEXT: nn.clamp
// CHECK-NEXT: return
func.func @gather_with_broadcast_operands(%x: tensor<4x9x3xf32>, %y: tensor<4x1x3xf32>, %z: tensor<9x1xf32>, %ids: tensor<2x2xi64>) -> tensor<4x2x2x3xf32> {
  %0 = nn.clamp %x, %y, %z : tensor<4x9x3xf32>
  %1 = nn.gather %0, %ids {axis = 1} : tensor<4x2x2x3xf32>
  return %1 : tensor<4x2x2x3xf32>
}

// CHECK-LABEL: @gather_that_repeats(
// CHECK-NEXT: nn.tanh %x
// CHECK-NEXT: nn.gather {{.*}}, %ids {axis = 0}
// CHECK-NEXT: return
func.func @gather_that_repeats(%x: tensor<2x3xf32>, %ids: tensor<5xi64>) -> tensor<5x3xf32> {
  %0 = nn.tanh %x : tensor<2x3xf32>
  %1 = nn.gather %0, %ids {axis = 0} : tensor<5x3xf32>
  return %1 : tensor<5x3xf32>
}
