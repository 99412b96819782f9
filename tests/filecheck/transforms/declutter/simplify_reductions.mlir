// RUN: nnopt-opt %s -p 'nn-simplify{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @over_a_unit_axis(
// CHECK-NEXT: return %x
func.func @over_a_unit_axis(%x: tensor<2x1xf32>) -> tensor<2x1xf32> {
  %0 = nn.reduce_max %x {over = [1]} : tensor<2x1xf32>
  return %0 : tensor<2x1xf32>
}

// CHECK-LABEL: @merge(
// CHECK-NEXT: nn.reduce_sum %x {over = [0, 2]}
// CHECK-NEXT: return
func.func @merge(%x: tensor<2x3x4xf32>) -> tensor<1x3x1xf32> {
  %0 = nn.reduce_sum %x {over = [2]} : tensor<2x3x1xf32>
  %1 = nn.reduce_sum %0 {over = [0]} : tensor<1x3x1xf32>
  return %1 : tensor<1x3x1xf32>
}

// CHECK-LABEL: @different_kinds(
// CHECK-NEXT: nn.reduce_sum %x {over = [1]}
// CHECK-NEXT: nn.reduce_max {{.*}} {over = [0]}
// CHECK-NEXT: return
func.func @different_kinds(%x: tensor<2x3xf32>) -> tensor<1x1xf32> {
  %0 = nn.reduce_sum %x {over = [1]} : tensor<2x1xf32>
  %1 = nn.reduce_max %0 {over = [0]} : tensor<1x1xf32>
  return %1 : tensor<1x1xf32>
}

// CHECK-LABEL: @integer_means_round(
// CHECK-NEXT: nn.reduce_mean %x {over = [1]}
// CHECK-NEXT: nn.reduce_mean {{.*}} {over = [0]}
// CHECK-NEXT: return
func.func @integer_means_round(%x: tensor<2x3xi32>) -> tensor<1x1xi32> {
  %0 = nn.reduce_mean %x {over = [1]} : tensor<2x1xi32>
  %1 = nn.reduce_mean %0 {over = [0]} : tensor<1x1xi32>
  return %1 : tensor<1x1xi32>
}

// CHECK-LABEL: @factor_moves_after_sum(
// CHECK-NEXT: nn.reduce_sum %x {over = [1]}
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @factor_moves_after_sum(%x: tensor<2x3xf32>) -> tensor<2x1xf32> {
  %0 = nn.constant dense<3.0> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<2x3xf32>
  %2 = nn.reduce_sum %1 {over = [1]} : tensor<2x1xf32>
  return %2 : tensor<2x1xf32>
}

// CHECK-LABEL: @factor_prevents_overflow(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.reduce_sum {{.*}} {over = [1]}
// CHECK-NEXT: return
func.func @factor_prevents_overflow(%x: tensor<2x3xf16>) -> tensor<2x1xf16> {
  %0 = nn.constant dense<0.0010004044> : tensor<f16>
  %1 = nn.mul %x, %0 : tensor<2x3xf16>
  %2 = nn.reduce_sum %1 {over = [1]} : tensor<2x1xf16>
  return %2 : tensor<2x1xf16>
}

// CHECK-LABEL: @pool_over_the_whole_image(
// CHECK-NEXT: nn.reduce_sum %x {over = [1, 2]}
// CHECK-NEXT: return
func.func @pool_over_the_whole_image(%x: tensor<2x3x4xf32>) -> tensor<2x1x1xf32> {
  %0 = nn.sum_pool %x {strides = [1, 1, 9], dilations = [1, 1, 1], low = [0, 0, 0], high = [0, 0, 5], window = [1, 3, 9]} : tensor<2x1x1xf32>
  return %0 : tensor<2x1x1xf32>
}

// CHECK-LABEL: @pool_that_misses_a_column(
// CHECK-NEXT: nn.max_pool %x {strides = [1, 4], dilations = [1, 1], low = [0, 0], high = [0, 0], window = [1, 4]}
// CHECK-NEXT: return
func.func @pool_that_misses_a_column(%x: tensor<2x5xf32>) -> tensor<2x1xf32> {
  %0 = nn.max_pool %x {strides = [1, 4], dilations = [1, 1], low = [0, 0], high = [0, 0], window = [1, 4]} : tensor<2x1xf32>
  return %0 : tensor<2x1xf32>
}

// CHECK-LABEL: @factor_stays_before_max(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.reduce_max {{.*}} {over = [1]}
// CHECK-NEXT: return
func.func @factor_stays_before_max(%x: tensor<2x3xf32>) -> tensor<2x1xf32> {
  %0 = nn.constant dense<-3.0> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<2x3xf32>
  %2 = nn.reduce_max %1 {over = [1]} : tensor<2x1xf32>
  return %2 : tensor<2x1xf32>
}
