// RUN: nnopt-opt %s -p 'nn-recognize{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @layer_norm(
// CHECK-NEXT: nn.layer_norm %x {over = [1], epsilon = 9.9999{{[0-9]*}}e-06}
// CHECK-NEXT: return
func.func @layer_norm(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.reduce_mean %x {over = [1]} : tensor<3x1xf32>
  %1 = nn.sub %x, %0 : tensor<3x5xf32>
  %2 = nn.mul %1, %1 : tensor<3x5xf32>
  %3 = nn.reduce_mean %2 {over = [1]} : tensor<3x1xf32>
  %4 = nn.constant dense<1.0e-05> : tensor<f32>
  %5 = nn.add %3, %4 : tensor<3x1xf32>
  %6 = nn.sqrt %5 : tensor<3x1xf32>
  %7 = nn.div %1, %6 : tensor<3x5xf32>
  return %7 : tensor<3x5xf32>
}

// CHECK-LABEL: @layer_norm_by_power_and_rsqrt(
// CHECK-NEXT: nn.layer_norm %x {over = [1, 2], epsilon = 9.9999{{[0-9]*}}e-06}
// CHECK-NEXT: return
func.func @layer_norm_by_power_and_rsqrt(%x: tensor<?x3x5xf32, #nn.dims<batch, 3, 5>>) -> tensor<?x3x5xf32, #nn.dims<batch, 3, 5>> {
  %0 = nn.reduce_mean %x {over = [1, 2]} : tensor<?x1x1xf32, #nn.dims<batch, 1, 1>>
  %1 = nn.sub %x, %0 : tensor<?x3x5xf32, #nn.dims<batch, 3, 5>>
  %2 = nn.constant dense<2.0> : tensor<f32>
  %3 = nn.pow %1, %2 : tensor<?x3x5xf32, #nn.dims<batch, 3, 5>>
  %4 = nn.reduce_mean %3 {over = [1, 2]} : tensor<?x1x1xf32, #nn.dims<batch, 1, 1>>
  %5 = nn.constant dense<1.0e-05> : tensor<f32>
  %6 = nn.add %4, %5 : tensor<?x1x1xf32, #nn.dims<batch, 1, 1>>
  %7 = nn.rsqrt %6 : tensor<?x1x1xf32, #nn.dims<batch, 1, 1>>
  %8 = nn.mul %7, %1 : tensor<?x3x5xf32, #nn.dims<batch, 3, 5>>
  return %8 : tensor<?x3x5xf32, #nn.dims<batch, 3, 5>>
}

// CHECK-LABEL: @layer_norm_by_reciprocal(
// CHECK-NEXT: nn.layer_norm %x {over = [0], epsilon = 0.0010{{[0-9]*}}}
// CHECK-NEXT: return
func.func @layer_norm_by_reciprocal(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.constant dense<0.001> : tensor<f32>
  %2 = nn.reduce_mean %x {over = [0]} : tensor<1x5xf32>
  %3 = nn.sub %x, %2 : tensor<3x5xf32>
  %4 = nn.square %3 : tensor<3x5xf32>
  %5 = nn.reduce_mean %4 {over = [0]} : tensor<1x5xf32>
  %6 = nn.add %1, %5 : tensor<1x5xf32>
  %7 = nn.sqrt %6 : tensor<1x5xf32>
  %8 = nn.div %0, %7 : tensor<1x5xf32>
  %9 = nn.mul %8, %3 : tensor<3x5xf32>
  return %9 : tensor<3x5xf32>
}

// CHECK-LABEL: @means_over_different_axes(
// CHECK-NEXT: nn.reduce_mean %x {over = [1]}
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.reduce_mean {{.*}} {over = [0]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.sqrt
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @means_over_different_axes(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = nn.reduce_mean %x {over = [1]} : tensor<4x1xf32>
  %1 = nn.sub %x, %0 : tensor<4x4xf32>
  %2 = nn.mul %1, %1 : tensor<4x4xf32>
  %3 = nn.reduce_mean %2 {over = [0]} : tensor<1x4xf32>
  %4 = nn.constant dense<1.0e-05> : tensor<f32>
  %5 = nn.add %3, %4 : tensor<1x4xf32>
  %6 = nn.sqrt %5 : tensor<1x4xf32>
  %7 = nn.div %1, %6 : tensor<4x4xf32>
  return %7 : tensor<4x4xf32>
}

// The mean of each row is broadcast back along the columns.
// CHECK-LABEL: @means_that_drop_their_axis(
// CHECK-NEXT: nn.reduce_mean %x {over = [1]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [4]}
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.reduce_mean {{.*}} {over = [1]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [4]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.sqrt
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @means_that_drop_their_axis(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = nn.reduce_mean %x {over = [1]} : tensor<4x1xf32>
  %1 = nn.reshape %0 {shape = [4]} : tensor<4xf32>
  %2 = nn.sub %x, %1 : tensor<4x4xf32>
  %3 = nn.mul %2, %2 : tensor<4x4xf32>
  %4 = nn.reduce_mean %3 {over = [1]} : tensor<4x1xf32>
  %5 = nn.reshape %4 {shape = [4]} : tensor<4xf32>
  %6 = nn.constant dense<1.0e-05> : tensor<f32>
  %7 = nn.add %5, %6 : tensor<4xf32>
  %8 = nn.sqrt %7 : tensor<4xf32>
  %9 = nn.div %2, %8 : tensor<4x4xf32>
  return %9 : tensor<4x4xf32>
}

// CHECK-LABEL: @centred_value_is_an_output(
// CHECK-NEXT: nn.reduce_mean %x {over = [1]}
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.reduce_mean {{.*}} {over = [1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.sqrt
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @centred_value_is_an_output(%x: tensor<3x5xf32>) -> (tensor<3x5xf32>, tensor<3x5xf32>) {
  %0 = nn.reduce_mean %x {over = [1]} : tensor<3x1xf32>
  %1 = nn.sub %x, %0 : tensor<3x5xf32>
  %2 = nn.mul %1, %1 : tensor<3x5xf32>
  %3 = nn.reduce_mean %2 {over = [1]} : tensor<3x1xf32>
  %4 = nn.constant dense<1.0e-05> : tensor<f32>
  %5 = nn.add %3, %4 : tensor<3x1xf32>
  %6 = nn.sqrt %5 : tensor<3x1xf32>
  %7 = nn.div %1, %6 : tensor<3x5xf32>
  return %7, %1 : tensor<3x5xf32>, tensor<3x5xf32>
}

// CHECK-LABEL: @layer_norm_with_infinite_epsilon(
// CHECK-NEXT: nn.reduce_mean %x {over = [1]}
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.reduce_mean {{.*}} {over = [1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.sqrt
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @layer_norm_with_infinite_epsilon(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.reduce_mean %x {over = [1]} : tensor<3x1xf32>
  %1 = nn.sub %x, %0 : tensor<3x5xf32>
  %2 = nn.mul %1, %1 : tensor<3x5xf32>
  %3 = nn.reduce_mean %2 {over = [1]} : tensor<3x1xf32>
  %4 = nn.constant dense<0x7F800000> : tensor<f32>
  %5 = nn.add %3, %4 : tensor<3x1xf32>
  %6 = nn.sqrt %5 : tensor<3x1xf32>
  %7 = nn.div %1, %6 : tensor<3x5xf32>
  return %7 : tensor<3x5xf32>
}

// CHECK-LABEL: @epsilon_widens_but_is_also_the_power(
// CHECK-NEXT: nn.pow %x,
// CHECK-NEXT: nn.reduce_mean {{.*}} {over = [1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.sqrt
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: return
func.func @epsilon_widens_but_is_also_the_power(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<2.0> : tensor<3x5xf32>
  %1 = nn.pow %x, %0 : tensor<3x5xf32>
  %2 = nn.reduce_mean %1 {over = [1]} : tensor<3x1xf32>
  %3 = nn.add %2, %0 : tensor<3x5xf32>
  %4 = nn.sqrt %3 : tensor<3x5xf32>
  %5 = nn.div %x, %4 : tensor<3x5xf32>
  return %5 : tensor<3x5xf32>
}

// CHECK-LABEL: @epsilon_per_row(
// CHECK-NEXT: nn.reduce_mean %x {over = [1]}
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.reduce_mean {{.*}} {over = [1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.sqrt
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @epsilon_per_row(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.reduce_mean %x {over = [1]} : tensor<3x1xf32>
  %1 = nn.sub %x, %0 : tensor<3x5xf32>
  %2 = nn.mul %1, %1 : tensor<3x5xf32>
  %3 = nn.reduce_mean %2 {over = [1]} : tensor<3x1xf32>
  %4 = nn.constant dense<[[1.0], [2.0], [3.0]]> : tensor<3x1xf32>
  %5 = nn.add %3, %4 : tensor<3x1xf32>
  %6 = nn.sqrt %5 : tensor<3x1xf32>
  %7 = nn.div %1, %6 : tensor<3x5xf32>
  return %7 : tensor<3x5xf32>
}

// CHECK-LABEL: @rms_norm(
// CHECK-NEXT: nn.rms_norm %x {over = [1], epsilon = 9.9999{{[0-9]*}}e-07}
// CHECK-NEXT: return
func.func @rms_norm(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<2.0> : tensor<f32>
  %1 = nn.pow %x, %0 : tensor<3x5xf32>
  %2 = nn.reduce_mean %1 {over = [1]} : tensor<3x1xf32>
  %3 = nn.constant dense<1.0e-06> : tensor<f32>
  %4 = nn.add %2, %3 : tensor<3x1xf32>
  %5 = nn.rsqrt %4 : tensor<3x1xf32>
  %6 = nn.mul %x, %5 : tensor<3x5xf32>
  return %6 : tensor<3x5xf32>
}

// CHECK-LABEL: @rms_norm_with_infinite_epsilon(
// CHECK-NEXT: nn.pow %x,
// CHECK-NEXT: nn.reduce_mean {{.*}} {over = [1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.rsqrt
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: return
func.func @rms_norm_with_infinite_epsilon(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<2.0> : tensor<f32>
  %1 = nn.pow %x, %0 : tensor<3x5xf32>
  %2 = nn.reduce_mean %1 {over = [1]} : tensor<3x1xf32>
  %3 = nn.constant dense<0x7F800000> : tensor<f32>
  %4 = nn.add %2, %3 : tensor<3x1xf32>
  %5 = nn.rsqrt %4 : tensor<3x1xf32>
  %6 = nn.mul %x, %5 : tensor<3x5xf32>
  return %6 : tensor<3x5xf32>
}

// CHECK-LABEL: @softmax(
// CHECK-NEXT: nn.softmax %x {over = [1]}
// CHECK-NEXT: return
func.func @softmax(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.reduce_max %x {over = [1]} : tensor<3x1xf32>
  %1 = nn.sub %x, %0 : tensor<3x5xf32>
  %2 = nn.exp %1 : tensor<3x5xf32>
  %3 = nn.reduce_sum %2 {over = [1]} : tensor<3x1xf32>
  %4 = nn.div %2, %3 : tensor<3x5xf32>
  return %4 : tensor<3x5xf32>
}

// CHECK-LABEL: @softmax_over_different_axes(
// CHECK-NEXT: nn.reduce_max %x {over = [0]}
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.exp
// CHECK-NEXT: nn.reduce_sum {{.*}} {over = [1]}
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @softmax_over_different_axes(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = nn.reduce_max %x {over = [0]} : tensor<1x4xf32>
  %1 = nn.sub %x, %0 : tensor<4x4xf32>
  %2 = nn.exp %1 : tensor<4x4xf32>
  %3 = nn.reduce_sum %2 {over = [1]} : tensor<4x1xf32>
  %4 = nn.div %2, %3 : tensor<4x4xf32>
  return %4 : tensor<4x4xf32>
}

// CHECK-LABEL: @unshifted_softmax_overflows(
// CHECK-NEXT: nn.exp %x
// CHECK-NEXT: nn.reduce_sum {{.*}} {over = [1]}
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @unshifted_softmax_overflows(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.exp %x : tensor<3x5xf32>
  %1 = nn.reduce_sum %0 {over = [1]} : tensor<3x1xf32>
  %2 = nn.div %0, %1 : tensor<3x5xf32>
  return %2 : tensor<3x5xf32>
}

// CHECK-LABEL: @log_softmax(
// CHECK-NEXT: nn.log_softmax %x {over = [1]}
// CHECK-NEXT: return
func.func @log_softmax(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.reduce_max %x {over = [1]} : tensor<3x1xf32>
  %1 = nn.sub %x, %0 : tensor<3x5xf32>
  %2 = nn.exp %1 : tensor<3x5xf32>
  %3 = nn.reduce_sum %2 {over = [1]} : tensor<3x1xf32>
  %4 = nn.log %3 : tensor<3x1xf32>
  %5 = nn.sub %1, %4 : tensor<3x5xf32>
  return %5 : tensor<3x5xf32>
}

// CHECK-LABEL: @mean(
// CHECK-NEXT: nn.reduce_mean %x {over = [1]}
// CHECK-NEXT: return
func.func @mean(%x: tensor<3x5xf32>) -> tensor<3x1xf32> {
  %0 = nn.reduce_sum %x {over = [1]} : tensor<3x1xf32>
  %1 = nn.constant dense<5.0> : tensor<f32>
  %2 = nn.div %0, %1 : tensor<3x1xf32>
  return %2 : tensor<3x1xf32>
}

// CHECK-LABEL: @sum_over_another_count(
// CHECK-NEXT: nn.reduce_sum
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @sum_over_another_count(%x: tensor<3x5xf32>) -> tensor<3x1xf32> {
  %0 = nn.reduce_sum %x {over = [1]} : tensor<3x1xf32>
  %1 = nn.constant dense<4.0> : tensor<f32>
  %2 = nn.div %0, %1 : tensor<3x1xf32>
  return %2 : tensor<3x1xf32>
}

// CHECK-LABEL: @layer_norm_from_moments(
// CHECK-NEXT: nn.layer_norm %x {over = [1], epsilon = 0.25}
// CHECK-NEXT: nn.mul {{.*}}, %g
// CHECK-NEXT: return
func.func @layer_norm_from_moments(%x: tensor<3x5xf32>, %g: tensor<5xf32>) -> tensor<3x5xf32> {
  %0 = nn.reduce_mean %x {over = [1]} : tensor<3x1xf32>
  %1 = nn.sub %x, %0 : tensor<3x5xf32>
  %2 = nn.square %x : tensor<3x5xf32>
  %3 = nn.reduce_mean %2 {over = [1]} : tensor<3x1xf32>
  %4 = nn.reduce_mean %x {over = [1]} : tensor<3x1xf32>
  %5 = nn.square %4 : tensor<3x1xf32>
  %6 = nn.sub %3, %5 : tensor<3x1xf32>
  %7 = nn.constant dense<0.0> : tensor<f32>
  %8 = nn.max %6, %7 : tensor<3x1xf32>
  %9 = nn.constant dense<0.25> : tensor<f32>
  %10 = nn.add %8, %9 : tensor<3x1xf32>
  %11 = nn.rsqrt %10 : tensor<3x1xf32>
  %12 = nn.mul %11, %g : tensor<3x5xf32>
  %13 = nn.mul %1, %12 : tensor<3x5xf32>
  return %13 : tensor<3x5xf32>
}

// CHECK-LABEL: @moments_with_infinite_epsilon(
// CHECK-NOT: nn.layer_norm
// CHECK: return
func.func @moments_with_infinite_epsilon(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.reduce_mean %x {over = [1]} : tensor<3x1xf32>
  %1 = nn.sub %x, %0 : tensor<3x5xf32>
  %2 = nn.square %x : tensor<3x5xf32>
  %3 = nn.reduce_mean %2 {over = [1]} : tensor<3x1xf32>
  %4 = nn.reduce_mean %x {over = [1]} : tensor<3x1xf32>
  %5 = nn.square %4 : tensor<3x1xf32>
  %6 = nn.sub %3, %5 : tensor<3x1xf32>
  %7 = nn.constant dense<0x7F800000> : tensor<f32>
  %8 = nn.add %6, %7 : tensor<3x1xf32>
  %9 = nn.rsqrt %8 : tensor<3x1xf32>
  %10 = nn.mul %1, %9 : tensor<3x5xf32>
  return %10 : tensor<3x5xf32>
}

// CHECK-LABEL: @rms_norm_with_gain_in_its_root(
// CHECK-NEXT: nn.rms_norm %x {over = [1], epsilon = 0.25}
// CHECK-NEXT: nn.mul {{.*}}, %g
// CHECK-NEXT: return
func.func @rms_norm_with_gain_in_its_root(%x: tensor<3x5xf32>, %g: tensor<5xf32>) -> tensor<3x5xf32> {
  %0 = nn.square %x : tensor<3x5xf32>
  %1 = nn.reduce_mean %0 {over = [1]} : tensor<3x1xf32>
  %2 = nn.constant dense<0.25> : tensor<f32>
  %3 = nn.add %1, %2 : tensor<3x1xf32>
  %4 = nn.rsqrt %3 : tensor<3x1xf32>
  %5 = nn.mul %4, %g : tensor<3x5xf32>
  %6 = nn.mul %x, %5 : tensor<3x5xf32>
  return %6 : tensor<3x5xf32>
}
