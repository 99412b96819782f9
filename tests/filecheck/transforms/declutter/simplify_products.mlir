// RUN: nnopt-opt %s -p 'nn-simplify{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @matmul(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "amk,kn->amn"}
// CHECK-NEXT: return
func.func @matmul(%x: tensor<?x2x3xf32, #nn.dims<batch, 2, 3>>) -> tensor<?x2x4xf32, #nn.dims<batch, 2, 4>> {
  %0 = nn.constant dense<[[-1.9, 2.2, 2.2, -1.5], [3.8, 1.6, -2.7, -1.6], [1.9, -3.9, 0.9, 2.6]]> : tensor<3x4xf32>
  %1 = nn.matmul %x, %0 : tensor<?x2x4xf32, #nn.dims<batch, 2, 4>>
  return %1 : tensor<?x2x4xf32, #nn.dims<batch, 2, 4>>
}

// CHECK-LABEL: @weights_move_right(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "kn,mk->mn"}
// CHECK-NEXT: return
func.func @weights_move_right(%x: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %0 = nn.constant dense<[[-3.6, -1.7, 1.5], [2.9, 3.5, 1.3]]> : tensor<2x3xf32>
  %1 = nn.einsum %0, %x {equation = "mk,kn->mn"} : tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}

// CHECK-LABEL: @transposed_operands(
// CHECK-NEXT: nn.einsum %x, %y {equation = "mkb,nk->bmn"}
// CHECK-NEXT: return
func.func @transposed_operands(%x: tensor<3x4x2xf32>, %y: tensor<5x4xf32>) -> tensor<2x3x5xf32> {
  %0 = nn.transpose %x {perm = [2, 0, 1]} : tensor<2x3x4xf32>
  %1 = nn.transpose %y {perm = [1, 0]} : tensor<4x5xf32>
  %2 = nn.einsum %0, %1 {equation = "bmk,kn->bmn"} : tensor<2x3x5xf32>
  return %2 : tensor<2x3x5xf32>
}

// CHECK-LABEL: @broadcast_operand(
// CHECK-NEXT: nn.reshape %y {shape = [4, 5]}
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "bmk,kn->bmn"}
// CHECK-NEXT: return
func.func @broadcast_operand(%x: tensor<2x3x4xf32>, %y: tensor<1x4x5xf32>) -> tensor<2x3x5xf32> {
  %0 = nn.broadcast %y {shape = [2, 4, 5]} : tensor<2x4x5xf32>
  %1 = nn.einsum %x, %0 {equation = "bmk,bkn->bmn"} : tensor<2x3x5xf32>
  return %1 : tensor<2x3x5xf32>
}

// CHECK-LABEL: @broadcast_gives_the_size(
// CHECK-NEXT: nn.broadcast %y {shape = [4, 5]}
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @broadcast_gives_the_size(%x: tensor<3x4xf32>, %y: tensor<4x1xf32>) -> tensor<3x5xf32> {
  %0 = nn.broadcast %y {shape = [4, 5]} : tensor<4x5xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<3x5xf32>
  return %1 : tensor<3x5xf32>
}

// CHECK-LABEL: @zero_pad(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [2, 2]}
// CHECK-NEXT: return
func.func @zero_pad(%x: tensor<1x2x?x5xf32, #nn.dims<1, 2, length, 5>>) -> tensor<1x3x?x6xf32, #nn.dims<1, 3, length + 2, 6>> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [0, 0, 1, 0], high = [0, 0, 2, 1]} : tensor<1x2x?x6xf32, #nn.dims<1, 2, length + 3, 6>>
  %2 = nn.constant dense<[[[[-2.9, 1.5, -1.1], [3.9, -0.9, 1.4]], [[2.6, -3.2, 2.6], [-3.5, 0.4, -1.7]]], [[[2.4, -1.9, -1.7], [-1.6, -0.4, -0.6]], [[2.3, -2.0, 3.8], [1.1, -3.4, -1.2]]], [[[-0.8, 0.9, -1.7], [1.5, -3.6, -3.3]], [[3.2, -1.8, 0.4], [-1.2, -1.9, -2.4]]]]> : tensor<3x2x2x3xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], dilations = [1, 1], low = [0, 1], high = [0, 1]} : tensor<1x3x?x6xf32, #nn.dims<1, 3, length + 2, 6>>
  return %3 : tensor<1x3x?x6xf32, #nn.dims<1, 3, length + 2, 6>>
}

// CHECK-LABEL: @pad_of_another_value(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [0, 0, 1, 0], high = [0, 0, 2, 1]}
// CHECK-NEXT: nn.conv
// CHECK-NEXT: return
func.func @pad_of_another_value(%x: tensor<1x2x4x5xf32>) -> tensor<1x3x6x4xf32> {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [0, 0, 1, 0], high = [0, 0, 2, 1]} : tensor<1x2x7x6xf32>
  %2 = nn.constant dense<[[[[3.6, -1.3, 1.2], [-2.0, -3.6, -0.7]], [[-1.2, 2.2, 1.1], [1.8, 1.5, -0.5]]], [[[-0.4, 0.6, -2.7], [3.9, -3.7, -2.8]], [[3.7, -1.9, 2.3], [2.6, -1.7, -1.3]]], [[[-2.8, -1.4, -2.3], [-0.5, 1.5, -0.4]], [[-2.5, 3.2, 3.5], [3.3, -3.7, 0.3]]]]> : tensor<3x2x2x3xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x3x6x4xf32>
  return %3 : tensor<1x3x6x4xf32>
}

// CHECK-LABEL: @pad_of_channels(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [0, 1, 0, 0], high = [0, 0, 0, 0]}
// CHECK-NEXT: nn.conv
// CHECK-NEXT: return
func.func @pad_of_channels(%x: tensor<1x1x4x5xf32>) -> tensor<1x3x3x3xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [0, 1, 0, 0], high = [0, 0, 0, 0]} : tensor<1x2x4x5xf32>
  %2 = nn.constant dense<[[[[-3.7, 2.8, 2.9], [3.3, 1.1, -1.5]], [[1.5, 0.4, -1.9], [-2.4, 3.8, 0.8]]], [[[-3.9, 2.9, 2.0], [1.5, 2.8, -1.9]], [[1.2, 3.9, 1.5], [-3.1, -0.6, 3.4]]], [[[-0.8, -2.3, -2.2], [3.7, 3.5, -0.3]], [[-3.7, -3.5, 1.5], [-1.7, 1.8, -1.1]]]]> : tensor<3x2x2x3xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x3x3x3xf32>
  return %3 : tensor<1x3x3x3xf32>
}

// CHECK-LABEL: @pad_with_channels_last(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [0, 0, 1, 0], high = [0, 0, 1, 0]}
// CHECK-NEXT: nn.conv {{.*}} {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true}
// CHECK-NEXT: return
func.func @pad_with_channels_last(%x: tensor<1x4x5x2xf32>) -> tensor<1x3x5x3xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [0, 0, 1, 0], high = [0, 0, 1, 0]} : tensor<1x4x7x2xf32>
  %2 = nn.constant dense<[[[[3.1, -1.6, 2.7], [1.5, -3.7, -0.6]], [[-1.2, -2.7, -0.3], [-1.9, -0.8, 3.9]]], [[[-1.5, 3.4, 1.4], [-3.3, 0.4, 0.4]], [[-1.2, 2.3, 0.9], [2.5, -2.2, 0.4]]], [[[1.5, 2.0, 3.6], [-1.5, 1.5, -1.1]], [[-2.0, 3.2, -1.6], [1.8, -2.6, 0.6]]]]> : tensor<3x2x2x3xf32>
  %3 = nn.conv %1, %2 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true} : tensor<1x3x5x3xf32>
  return %3 : tensor<1x3x5x3xf32>
}

// CHECK-LABEL: @zero_pad_is_not_pool_padding(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [1], high = [1]}
// CHECK-NEXT: nn.max_pool {{.*}} {strides = [2], dilations = [1], low = [0], high = [0], window = [2]}
// CHECK-NEXT: return
func.func @zero_pad_is_not_pool_padding(%x: tensor<4xf32>) -> tensor<3xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [1], high = [1]} : tensor<6xf32>
  %2 = nn.max_pool %1 {strides = [2], dilations = [1], low = [0], high = [0], window = [2]} : tensor<3xf32>
  return %2 : tensor<3xf32>
}

// CHECK-LABEL: @one_position(
// CHECK-NEXT: nn.reshape %x {shape = [batch, 4]}
// CHECK-NEXT: nn.einsum {{.*}} {equation = "mk,nk->mn"}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, 3, 1, 1]}
// CHECK-NEXT: return
func.func @one_position(%x: tensor<?x4x1x1xf32, #nn.dims<batch, 4, 1, 1>>) -> tensor<?x3x1x1xf32, #nn.dims<batch, 3, 1, 1>> {
  %0 = nn.constant dense<[[[[2.5]], [[1.2]], [[3.9]], [[-3.8]]], [[[-0.5]], [[1.5]], [[1.5]], [[0.9]]], [[[2.4]], [[-1.5]], [[-2.0]], [[1.1]]]]> : tensor<3x4x1x1xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<?x3x1x1xf32, #nn.dims<batch, 3, 1, 1>>
  return %1 : tensor<?x3x1x1xf32, #nn.dims<batch, 3, 1, 1>>
}

// CHECK-LABEL: @pointwise_on_an_image(
// CHECK-NEXT: nn.conv %x,
// CHECK-NEXT: return
func.func @pointwise_on_an_image(%x: tensor<1x4x2x3xf32>) -> tensor<1x3x2x3xf32> {
  %0 = nn.constant dense<[[[[-1.4]], [[-3.1]], [[1.7]], [[-2.5]]], [[[2.0]], [[2.9]], [[1.5]], [[0.6]]], [[[1.3]], [[-2.6]], [[2.5]], [[3.9]]]]> : tensor<3x4x1x1xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : tensor<1x3x2x3xf32>
  return %1 : tensor<1x3x2x3xf32>
}

// CHECK-LABEL: @one_channel_last(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true}
// CHECK-NEXT: return
func.func @one_channel_last(%x: tensor<1x3x1x1xf32>) -> tensor<1x3x1x2xf32> {
  %0 = nn.constant dense<[[[[2.2]]], [[[-2.3]]]]> : tensor<2x1x1x1xf32>
  %1 = nn.conv %x, %0 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true} : tensor<1x3x1x2xf32>
  return %1 : tensor<1x3x1x2xf32>
}
