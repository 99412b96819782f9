// RUN: nnopt-opt %s -p 'nn-change-axes{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @through_elementwise_ops(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: nn.mul {{.*}}, %y
// CHECK-NEXT: return
func.func @through_elementwise_ops(%x: tensor<?x3x4xf32, #nn.dims<n, 3, 4>>, %y: tensor<?x3x4xf32, #nn.dims<n, 3, 4>>) -> tensor<?x3x4xf32, #nn.dims<n, 3, 4>> {
  %0 = nn.reshape %x {shape = [3 * n, 4]} : tensor<?x4xf32, #nn.dims<3 * n, 4>>
  %1 = nn.constant dense<[-0.4, -2.8, 1.8, -2.6]> : tensor<4xf32>
  %2 = nn.add %0, %1 : tensor<?x4xf32, #nn.dims<3 * n, 4>>
  %3 = nn.tanh %2 : tensor<?x4xf32, #nn.dims<3 * n, 4>>
  %4 = nn.reshape %y {shape = [3 * n, 4]} : tensor<?x4xf32, #nn.dims<3 * n, 4>>
  %5 = nn.mul %3, %4 : tensor<?x4xf32, #nn.dims<3 * n, 4>>
  %6 = nn.reshape %5 {shape = [n, 3, 4]} : tensor<?x3x4xf32, #nn.dims<n, 3, 4>>
  return %6 : tensor<?x3x4xf32, #nn.dims<n, 3, 4>>
}

// CHECK-LABEL: @different_sources(
// CHECK-NEXT: nn.reshape %x {shape = [12]}
// CHECK-NEXT: nn.reshape %y {shape = [12]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @different_sources(%x: tensor<2x6xf32>, %y: tensor<3x4xf32>) -> tensor<12xf32> {
  %0 = nn.reshape %x {shape = [12]} : tensor<12xf32>
  %1 = nn.reshape %y {shape = [12]} : tensor<12xf32>
  %2 = nn.add %0, %1 : tensor<12xf32>
  return %2 : tensor<12xf32>
}

// CHECK-LABEL: @constant_per_head(
// CHECK-NEXT: nn.reshape %x {shape = [2, 3, 4]}
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @constant_per_head(%x: tensor<2x12xf32>) -> tensor<2x3x4xf32> {
  %0 = nn.reshape %x {shape = [2, 3, 4]} : tensor<2x3x4xf32>
  %1 = nn.constant dense<[[-3.0], [-3.4], [0.6]]> : tensor<3x1xf32>
  %2 = nn.mul %0, %1 : tensor<2x3x4xf32>
  return %2 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @through_a_reduction(
// CHECK-NEXT: nn.softmax %x {over = [1, 2]}
// CHECK-NEXT: return
func.func @through_a_reduction(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = nn.reshape %x {shape = [2, 12]} : tensor<2x12xf32>
  %1 = nn.softmax %0 {over = [1]} : tensor<2x12xf32>
  %2 = nn.reshape %1 {shape = [2, 3, 4]} : tensor<2x3x4xf32>
  return %2 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @group_norm(
// CHECK-NEXT: nn.reshape %x {shape = [2, 3, 4]}
// CHECK-NEXT: nn.layer_norm {{.*}} {over = [2], epsilon = 1.0e-05}
// CHECK-NEXT: return
func.func @group_norm(%x: tensor<2x12xf32>) -> tensor<2x3x4xf32> {
  %0 = nn.reshape %x {shape = [2, 3, 4]} : tensor<2x3x4xf32>
  %1 = nn.layer_norm %0 {over = [2], epsilon = 1.0e-05} : tensor<2x3x4xf32>
  return %1 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @through_pad_and_pool(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [0, 1], high = [0, 2]}
// CHECK-NEXT: nn.max_pool {{.*}} {strides = [1, 2], dilations = [1, 1], low = [0, 0], high = [0, 1], window = [1, 3]}
// CHECK-NEXT: return
func.func @through_pad_and_pool(%x: tensor<2x5xf32>) -> tensor<2x4xf32> {
  %0 = nn.reshape %x {shape = [2, 1, 5]} : tensor<2x1x5xf32>
  %1 = nn.constant dense<7.0> : tensor<f32>
  %2 = nn.pad %0, %1 {low = [0, 0, 1], high = [0, 0, 2]} : tensor<2x1x8xf32>
  %3 = nn.max_pool %2 {strides = [1, 1, 2], dilations = [1, 1, 1], low = [0, 0, 0], high = [0, 0, 1], window = [1, 1, 3]} : tensor<2x1x4xf32>
  %4 = nn.reshape %3 {shape = [2, 4]} : tensor<2x4xf32>
  return %4 : tensor<2x4xf32>
}

// CHECK-LABEL: @pad_of_a_new_axis(
// CHECK-NEXT: nn.reshape %x {shape = [2, 3]}
// CHECK-NEXT: nn.pad {{.*}} {low = [0, 1], high = [0, 0]}
// CHECK-NEXT: return
func.func @pad_of_a_new_axis(%x: tensor<6xf32>) -> tensor<2x4xf32> {
  %0 = nn.reshape %x {shape = [2, 3]} : tensor<2x3xf32>
  %1 = nn.constant dense<7.0> : tensor<f32>
  %2 = nn.pad %0, %1 {low = [0, 1], high = [0, 0]} : tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: @through_concat(
// CHECK-NEXT: nn.concat %x, %y {axis = 0}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [3, 12]}
// CHECK-NEXT: return
func.func @through_concat(%x: tensor<2x3x4xf32>, %y: tensor<1x3x4xf32>) -> tensor<3x12xf32> {
  %0 = nn.reshape %x {shape = [2, 12]} : tensor<2x12xf32>
  %1 = nn.reshape %y {shape = [1, 12]} : tensor<1x12xf32>
  %2 = nn.concat %0, %1 {axis = 0} : tensor<3x12xf32>
  return %2 : tensor<3x12xf32>
}

// CHECK-LABEL: @concat_of_a_merged_axis(
// CHECK-NEXT: nn.reshape %x {shape = [2, 12]}
// CHECK-NEXT: nn.reshape %y {shape = [2, 8]}
// CHECK-NEXT: nn.concat {{.*}} {axis = 1}
// CHECK-NEXT: return
func.func @concat_of_a_merged_axis(%x: tensor<2x3x4xf32>, %y: tensor<2x2x4xf32>) -> tensor<2x20xf32> {
  %0 = nn.reshape %x {shape = [2, 12]} : tensor<2x12xf32>
  %1 = nn.reshape %y {shape = [2, 8]} : tensor<2x8xf32>
  %2 = nn.concat %0, %1 {axis = 1} : tensor<2x20xf32>
  return %2 : tensor<2x20xf32>
}

// CHECK-LABEL: @flattened_for_a_product(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "amk,nk->amn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.relu
// CHECK-NEXT: return
func.func @flattened_for_a_product(%x: tensor<?x?x3xf32, #nn.dims<batch, length, 3>>) -> tensor<?x?x4xf32, #nn.dims<batch, length, 4>> {
  %0 = nn.reshape %x {shape = [batch * length, 3]} : tensor<?x3xf32, #nn.dims<batch * length, 3>>
  %1 = nn.constant dense<[[-0.4, -2.8, -1.8], [-2.6, -1.2, 0.7], [2.5, -0.7, 0.7], [-2.7, 2.7, -3.4]]> : tensor<4x3xf32>
  %2 = nn.einsum %0, %1 {equation = "mk,nk->mn"} : tensor<?x4xf32, #nn.dims<batch * length, 4>>
  %3 = nn.constant dense<[-2.0, -0.5, -0.9, -1.9]> : tensor<4xf32>
  %4 = nn.add %2, %3 : tensor<?x4xf32, #nn.dims<batch * length, 4>>
  %5 = nn.relu %4 : tensor<?x4xf32, #nn.dims<batch * length, 4>>
  %6 = nn.reshape %5 {shape = [batch, length, 4]} : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  return %6 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
}

// CHECK-LABEL: @heads_merged_for_a_product(
// CHECK-NEXT: nn.reshape %x {shape = [2, 5, 6]}
// CHECK-NEXT: nn.einsum {{.*}} {equation = "amk,kn->amn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.add {{.*}}, %r
// CHECK-NEXT: return
func.func @heads_merged_for_a_product(%x: tensor<2x5x2x3xf32>, %r: tensor<2x5x4xf32>) -> tensor<2x5x4xf32> {
  %0 = nn.reshape %x {shape = [10, 6]} : tensor<10x6xf32>
  %1 = nn.constant dense<[[-3.4, 2.1, 2.3, 1.1], [-1.7, -0.5, 1.6, -2.9], [-3.1, 3.3, 2.1, 2.3], [-3.7, -2.6, -2.8, 0.9], [3.7, -2.3, 0.5, 0.9], [-3.6, 2.1, 3.2, 1.5]]> : tensor<6x4xf32>
  %2 = nn.einsum %0, %1 {equation = "mk,kn->mn"} : tensor<10x4xf32>
  %3 = nn.constant dense<[0.3, 3.8, 1.1, -0.8]> : tensor<4xf32>
  %4 = nn.add %2, %3 : tensor<10x4xf32>
  %5 = nn.reshape %4 {shape = [2, 5, 4]} : tensor<2x5x4xf32>
  %6 = nn.add %5, %r : tensor<2x5x4xf32>
  return %6 : tensor<2x5x4xf32>
}

// CHECK-LABEL: @heads_split_after_a_product(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [5, 2, 2]}
// CHECK-NEXT: return
func.func @heads_split_after_a_product(%x: tensor<5x3xf32>) -> tensor<5x2x2xf32> {
  %0 = nn.constant dense<[[0.3, -2.8, 1.5, -1.4], [-3.9, -0.7, 2.5, 1.4], [-1.9, -3.7, 1.5, -3.2]]> : tensor<3x4xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<5x4xf32>
  %2 = nn.reshape %1 {shape = [5, 2, 2]} : tensor<5x2x2xf32>
  return %2 : tensor<5x2x2xf32>
}

// CHECK-LABEL: @rows_meet_the_other_operand(
// CHECK-NEXT: nn.reshape %x {shape = [6, 4]}
// CHECK-NEXT: nn.einsum {{.*}}, %y {equation = "mk,mk->mk"}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [2, 3, 4]}
// CHECK-NEXT: return
func.func @rows_meet_the_other_operand(%x: tensor<2x3x4xf32>, %y: tensor<6x4xf32>) -> tensor<2x3x4xf32> {
  %0 = nn.reshape %x {shape = [6, 4]} : tensor<6x4xf32>
  %1 = nn.einsum %0, %y {equation = "mk,mk->mk"} : tensor<6x4xf32>
  %2 = nn.reshape %1 {shape = [2, 3, 4]} : tensor<2x3x4xf32>
  return %2 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @unit_axis_around_a_conv(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [2], dilations = [1], low = [1], high = [1]}
// CHECK-NEXT: return
func.func @unit_axis_around_a_conv(%x: tensor<2x2x7xf32>) -> tensor<2x3x4xf32> {
  %0 = nn.reshape %x {shape = [2, 2, 1, 7]} : tensor<2x2x1x7xf32>
  %1 = nn.constant dense<[[[[0.4, -2.8, 1.8]], [[-2.6, 1.2, -0.7]]], [[[-2.5, -0.7, -0.7]], [[-2.7, -2.7, -3.4]]], [[[-1.9, 1.5, 1.5]], [[1.1, -0.6, 2.9]]]]> : tensor<3x2x1x3xf32>
  %2 = nn.conv %0, %1 {strides = [2, 2], dilations = [1, 1], low = [0, 1], high = [0, 1]} : tensor<2x3x1x4xf32>
  %3 = nn.reshape %2 {shape = [2, 3, 4]} : tensor<2x3x4xf32>
  return %3 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @unit_axis_is_padded(
// CHECK-NEXT: nn.reshape %x {shape = [2, 2, 1, 7]}
// CHECK-NEXT: nn.conv {{.*}} {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]}
// CHECK-NEXT: return
func.func @unit_axis_is_padded(%x: tensor<2x2x7xf32>) -> tensor<2x3x3x7xf32> {
  %0 = nn.reshape %x {shape = [2, 2, 1, 7]} : tensor<2x2x1x7xf32>
  %1 = nn.constant dense<[[[[-2.4, 1.8, -1.6]], [[3.7, 1.7, -1.3]]], [[[3.5, -0.5, -1.9]], [[1.4, 0.4, 2.9]]], [[[3.9, 3.1, 1.4]], [[-2.2, 3.4, -1.4]]]]> : tensor<3x2x1x3xf32>
  %2 = nn.conv %0, %1 {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<2x3x3x7xf32>
  return %2 : tensor<2x3x3x7xf32>
}

// CHECK-LABEL: @unit_axis_with_channels_last(
// CHECK-NEXT: nn.reshape %x {shape = [1, 4, 1, 2]}
// CHECK-NEXT: nn.conv {{.*}} {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true}
// CHECK-NEXT: return
func.func @unit_axis_with_channels_last(%x: tensor<1x4x2xf32>) -> tensor<1x4x1x3xf32> {
  %0 = nn.reshape %x {shape = [1, 4, 1, 2]} : tensor<1x4x1x2xf32>
  %1 = nn.constant dense<[[[[2.7]], [[-3.4]]], [[[-1.1]], [[-3.5]]], [[[3.3]], [[-3.1]]]]> : tensor<3x2x1x1xf32>
  %2 = nn.conv %0, %1 {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true} : tensor<1x4x1x3xf32>
  return %2 : tensor<1x4x1x3xf32>
}

// CHECK-LABEL: @unit_axes_around_a_batch_norm(
// CHECK-NEXT: nn.exp %s
// CHECK-NEXT: nn.batch_norm %x, %s, %s, %s, {{.*}} {epsilon = 0.001}
// CHECK-NEXT: return
func.func @unit_axes_around_a_batch_norm(%x: tensor<2x3xf32>, %s: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = nn.reshape %x {shape = [2, 3, 1, 1]} : tensor<2x3x1x1xf32>
  %1 = nn.exp %s : tensor<3xf32>
  %2 = nn.batch_norm %0, %s, %s, %s, %1 {epsilon = 0.001} : tensor<2x3x1x1xf32>
  %3 = nn.reshape %2 {shape = [2, 3]} : tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}

// CHECK-LABEL: @batch_norm_of_other_channels(
// CHECK-NEXT: nn.reshape %x {shape = [2, 3, 2]}
// CHECK-NEXT: nn.exp %s
// CHECK-NEXT: nn.batch_norm {{.*}}, %s, %s, %s, {{.*}} {epsilon = 0.001}
// CHECK-NEXT: return
func.func @batch_norm_of_other_channels(%x: tensor<2x6xf32>, %s: tensor<3xf32>) -> tensor<2x3x2xf32> {
  %0 = nn.reshape %x {shape = [2, 3, 2]} : tensor<2x3x2xf32>
  %1 = nn.exp %s : tensor<3xf32>
  %2 = nn.batch_norm %0, %s, %s, %s, %1 {epsilon = 0.001} : tensor<2x3x2xf32>
  return %2 : tensor<2x3x2xf32>
}
