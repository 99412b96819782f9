// RUN: nnopt-opt %s -p 'nn-simplify{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @constant_moves_right(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: return
func.func @constant_moves_right(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[-3.6, 1.3, -1.2]> : tensor<3xf32>
  %1 = nn.mul %0, %x : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @constant_minuend_stays_left(
// CHECK-NEXT: nn.sub {{.*}}, %x
// CHECK-NEXT: return
func.func @constant_minuend_stays_left(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[-0.3, 2.8, 1.5]> : tensor<3xf32>
  %1 = nn.sub %0, %x : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @neutral_elements(
// CHECK-NEXT: return %x
func.func @neutral_elements(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.constant dense<1.0> : tensor<f32>
  %2 = nn.mul %x, %1 : tensor<2x3xf32>
  %3 = nn.add %0, %2 : tensor<2x3xf32>
  %4 = nn.constant dense<0.0> : tensor<f32>
  %5 = nn.sub %3, %4 : tensor<2x3xf32>
  %6 = nn.constant dense<1.0> : tensor<3xf32>
  %7 = nn.div %5, %6 : tensor<2x3xf32>
  %8 = nn.constant dense<1.0> : tensor<f32>
  %9 = nn.pow %7, %8 : tensor<2x3xf32>
  return %9 : tensor<2x3xf32>
}

// CHECK-LABEL: @neutral_constant_widens(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: return
func.func @neutral_constant_widens(%x: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<0.0> : tensor<2x3xf32>
  %1 = nn.add %x, %0 : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @neutral_constant_adds_an_axis(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: return
func.func @neutral_constant_adds_an_axis(%x: tensor<3xf32>) -> tensor<1x3xf32> {
  %0 = nn.constant dense<1.0> : tensor<1x1xf32>
  %1 = nn.mul %x, %0 : tensor<1x3xf32>
  return %1 : tensor<1x3xf32>
}

// CHECK-LABEL: @tiny_is_not_zero(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: return
func.func @tiny_is_not_zero(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.constant dense<1.0e-07> : tensor<f32>
  %1 = nn.add %x, %0 : tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: @signed_division_is_no_shift(
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: return
func.func @signed_division_is_no_shift(%x: tensor<7xi32>) -> tensor<7xi32> {
  %0 = nn.constant dense<4> : tensor<i32>
  %1 = nn.div %x, %0 : tensor<7xi32>
  return %1 : tensor<7xi32>
}

// CHECK-LABEL: @non_finite_values_go_through(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.sub %x, %x
// CHECK-NEXT: nn.log %x
// CHECK-NEXT: nn.exp
// CHECK-NEXT: return
func.func @non_finite_values_go_through(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<3xf32>
  %2 = nn.sub %x, %x : tensor<3xf32>
  %3 = nn.log %x : tensor<3xf32>
  %4 = nn.exp %3 : tensor<3xf32>
  return %1, %2, %4 : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @addends_merge(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: return
func.func @addends_merge(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[3.6, -3.4, 3.3]> : tensor<3xf32>
  %1 = nn.constant dense<2.0> : tensor<f32>
  %2 = nn.add %x, %1 : tensor<2x3xf32>
  %3 = nn.add %0, %2 : tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}

// CHECK-LABEL: @integer_addends_wrap(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: return
func.func @integer_addends_wrap(%x: tensor<3xi8>) -> tensor<3xi8> {
  %0 = nn.constant dense<100> : tensor<i8>
  %1 = nn.add %x, %0 : tensor<3xi8>
  %2 = nn.constant dense<100> : tensor<i8>
  %3 = nn.add %1, %2 : tensor<3xi8>
  return %3 : tensor<3xi8>
}

// CHECK-LABEL: @addends_would_make_a_matrix(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @addends_would_make_a_matrix(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[[-0.3], [-2.8]]> : tensor<2x1xf32>
  %1 = nn.add %x, %0 : tensor<2x3xf32>
  %2 = nn.constant dense<[-3.9, -0.7, 2.5]> : tensor<3xf32>
  %3 = nn.add %1, %2 : tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}

// CHECK-LABEL: @adding_to_round(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @adding_to_round(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.constant dense<1.2582912e+07> : tensor<f32>
  %1 = nn.add %x, %0 : tensor<3xf32>
  %2 = nn.constant dense<-1.2582912e+07> : tensor<f32>
  %3 = nn.add %1, %2 : tensor<3xf32>
  return %3 : tensor<3xf32>
}

// CHECK-LABEL: @factors_merge(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: return
func.func @factors_merge(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[3.6, -3.4, 3.3]> : tensor<3xf32>
  %1 = nn.mul %x, %0 : tensor<2x3xf32>
  %2 = nn.constant dense<3.0> : tensor<f32>
  %3 = nn.mul %1, %2 : tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}

// CHECK-LABEL: @factors_would_make_a_matrix(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @factors_would_make_a_matrix(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[[-0.3], [-2.8]]> : tensor<2x1xf32>
  %1 = nn.mul %x, %0 : tensor<2x3xf32>
  %2 = nn.constant dense<[-3.9, -0.7, 2.5]> : tensor<3xf32>
  %3 = nn.mul %1, %2 : tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}

// CHECK-LABEL: @factors_would_overflow(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @factors_would_overflow(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.constant dense<1.0e+30> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<3xf32>
  %2 = nn.constant dense<1.0e+30> : tensor<f32>
  %3 = nn.mul %1, %2 : tensor<3xf32>
  return %3 : tensor<3xf32>
}

// CHECK-LABEL: @squares(
// CHECK-NEXT: nn.square %x
// CHECK-NEXT: nn.square %y
// CHECK-NEXT: return
func.func @squares(%x: tensor<3xf32>, %y: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %0 = nn.mul %x, %x : tensor<3xf32>
  %1 = nn.constant dense<2.0> : tensor<f32>
  %2 = nn.pow %y, %1 : tensor<3xf32>
  return %0, %2 : tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @cube(
// CHECK-NEXT: nn.square %x
// CHECK-NEXT: nn.mul {{.*}}, %x
// CHECK-NEXT: return
func.func @cube(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.constant dense<3.0> : tensor<f32>
  %1 = nn.pow %x, %0 : tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: @rsqrt(
// CHECK-NEXT: nn.rsqrt %x
// CHECK-NEXT: return
func.func @rsqrt(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.sqrt %x : tensor<3xf32>
  %2 = nn.div %0, %1 : tensor<3xf32>
  return %2 : tensor<3xf32>
}

// CHECK-LABEL: @double_negation(
// CHECK-NEXT: return %x, %b
func.func @double_negation(%x: tensor<3xf32>, %b: tensor<3xi1>) -> (tensor<3xf32>, tensor<3xi1>) {
  %0 = nn.neg %x : tensor<3xf32>
  %1 = nn.neg %0 : tensor<3xf32>
  %2 = nn.not %b : tensor<3xi1>
  %3 = nn.not %2 : tensor<3xi1>
  return %1, %3 : tensor<3xf32>, tensor<3xi1>
}

// CHECK-LABEL: @negated_condition(
// CHECK-NEXT: nn.select %c, %y, %x
// CHECK-NEXT: return
func.func @negated_condition(%c: tensor<3xi1>, %x: tensor<3xf32>, %y: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.not %c : tensor<3xi1>
  %1 = nn.select %0, %x, %y : tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: @known_condition(
// CHECK-NEXT: nn.broadcast %y {shape = [2, 3]}
// CHECK-NEXT: return
func.func @known_condition(%x: tensor<2x3xf32>, %y: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<false> : tensor<i1>
  %1 = nn.select %0, %x, %y : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @uniform_constant_shrinks(
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: return
func.func @uniform_constant_shrinks(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<4.0> : tensor<2x3xf32>
  %1 = nn.sub %x, %0 : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @broadcast_is_absorbed(
// CHECK-NEXT: nn.mul %x, %y
// CHECK-NEXT: return
func.func @broadcast_is_absorbed(%x: tensor<2x3xf32>, %y: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = nn.broadcast %y {shape = [2, 3]} : tensor<2x3xf32>
  %1 = nn.mul %x, %0 : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @broadcast_goes_last(
// CHECK-NEXT: nn.tanh %y
// CHECK-NEXT: nn.broadcast {{.*}} {shape = [n]}
// CHECK-NEXT: return
func.func @broadcast_goes_last(%x: tensor<?xf32, #nn.dims<n>>, %y: tensor<1xf32>) -> tensor<?xf32, #nn.dims<n>> {
  %0 = nn.broadcast %y {shape = [n]} : tensor<?xf32, #nn.dims<n>>
  %1 = nn.tanh %0 : tensor<?xf32, #nn.dims<n>>
  return %1 : tensor<?xf32, #nn.dims<n>>
}

// CHECK-LABEL: @idle_cast(
// CHECK-NEXT: return %x
func.func @idle_cast(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.cast %x {dtype = f32} : tensor<3xf32>
  return %0 : tensor<3xf32>
}

// CHECK-LABEL: @casts_merge(
// CHECK-NEXT: nn.cast %x {dtype = f32}
// CHECK-NEXT: return {{.*}}, %y
func.func @casts_merge(%x: tensor<3xi8>, %y: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %0 = nn.cast %x {dtype = i32} : tensor<3xi32>
  %1 = nn.cast %0 {dtype = f32} : tensor<3xf32>
  %2 = nn.cast %y {dtype = f64} : tensor<3xf64>
  %3 = nn.cast %2 {dtype = f32} : tensor<3xf32>
  return %1, %3 : tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @lossy_casts(
// CHECK-NEXT: nn.cast %x {dtype = i32}
// CHECK-NEXT: nn.cast {{.*}} {dtype = f32}
// CHECK-NEXT: nn.cast %x {dtype = f16}
// CHECK-NEXT: nn.cast {{.*}} {dtype = f32}
// CHECK-NEXT: nn.cast %i {dtype = f64}
// CHECK-NEXT: nn.cast {{.*}} {dtype = ui8}
// CHECK-NEXT: return
func.func @lossy_casts(%x: tensor<3xf32>, %i: tensor<3xi32>) -> (tensor<3xf32>, tensor<3xf32>, tensor<3xui8>) {
  %0 = nn.cast %x {dtype = i32} : tensor<3xi32>
  %1 = nn.cast %0 {dtype = f32} : tensor<3xf32>
  %2 = nn.cast %x {dtype = f16} : tensor<3xf16>
  %3 = nn.cast %2 {dtype = f32} : tensor<3xf32>
  %4 = nn.cast %i {dtype = f64} : tensor<3xf64>
  %5 = nn.cast %4 {dtype = ui8} : tensor<3xui8>
  return %1, %3, %5 : tensor<3xf32>, tensor<3xf32>, tensor<3xui8>
}

// CHECK-LABEL: @batch_norm_with_constants(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @batch_norm_with_constants(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = nn.constant dense<[-2.1, -0.8, -3.4]> : tensor<3xf32>
  %1 = nn.constant dense<[-2.3, 1.6, -0.8]> : tensor<3xf32>
  %2 = nn.constant dense<[1.2, 3.9, -2.3]> : tensor<3xf32>
  %3 = nn.constant dense<[1.5, 1.1, 0.6]> : tensor<3xf32>
  %4 = nn.batch_norm %x, %0, %1, %2, %3 {epsilon = 0.001} : tensor<2x3x4xf32>
  return %4 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @batch_norm_with_run_time_parameters(
// CHECK-NEXT: nn.batch_norm %x, %s, {{.*}} {epsilon = 0.001}
// CHECK-NEXT: return
func.func @batch_norm_with_run_time_parameters(%x: tensor<2x3xf32>, %s: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[-0.6, 1.5, 3.3]> : tensor<3xf32>
  %1 = nn.constant dense<[-1.2, 3.8, -0.3]> : tensor<3xf32>
  %2 = nn.constant dense<[1.5, 1.9, 1.5]> : tensor<3xf32>
  %3 = nn.batch_norm %x, %s, %0, %1, %2 {epsilon = 0.001} : tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}
