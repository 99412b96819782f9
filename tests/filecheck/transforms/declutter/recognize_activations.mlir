// RUN: nnopt-opt %s -p 'nn-recognize{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @gelu(
// CHECK-NEXT: nn.gelu %x
// CHECK-NEXT: return
func.func @gelu(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<1.4142135> : tensor<f32>
  %1 = nn.div %x, %0 : tensor<3x5xf32>
  %2 = nn.erf %1 : tensor<3x5xf32>
  %3 = nn.constant dense<1.0> : tensor<f32>
  %4 = nn.add %2, %3 : tensor<3x5xf32>
  %5 = nn.mul %x, %4 : tensor<3x5xf32>
  %6 = nn.constant dense<0.5> : tensor<f32>
  %7 = nn.mul %5, %6 : tensor<3x5xf32>
  return %7 : tensor<3x5xf32>
}

// CHECK-LABEL: @gelu_halved_first(
// CHECK-NEXT: nn.gelu %x
// CHECK-NEXT: return
func.func @gelu_halved_first(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<0.5> : tensor<f32>
  %1 = nn.mul %0, %x : tensor<3x5xf32>
  %2 = nn.constant dense<1.0> : tensor<f32>
  %3 = nn.constant dense<0.70710677> : tensor<f32>
  %4 = nn.mul %x, %3 : tensor<3x5xf32>
  %5 = nn.erf %4 : tensor<3x5xf32>
  %6 = nn.add %2, %5 : tensor<3x5xf32>
  %7 = nn.mul %1, %6 : tensor<3x5xf32>
  return %7 : tensor<3x5xf32>
}

// CHECK-LABEL: @gelu_of_the_distribution(
// CHECK-NEXT: nn.gelu %x
// CHECK-NEXT: return
func.func @gelu_of_the_distribution(%x: tensor<3x5xf16>) -> tensor<3x5xf16> {
  %0 = nn.constant dense<0.70703125> : tensor<f16>
  %1 = nn.mul %x, %0 : tensor<3x5xf16>
  %2 = nn.erf %1 : tensor<3x5xf16>
  %3 = nn.constant dense<0.5> : tensor<f16>
  %4 = nn.mul %2, %3 : tensor<3x5xf16>
  %5 = nn.constant dense<0.5> : tensor<f16>
  %6 = nn.add %4, %5 : tensor<3x5xf16>
  %7 = nn.mul %x, %6 : tensor<3x5xf16>
  return %7 : tensor<3x5xf16>
}

// CHECK-LABEL: @gelu_with_another_width(
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: nn.erf
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @gelu_with_another_width(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<1.41> : tensor<f32>
  %1 = nn.div %x, %0 : tensor<3x5xf32>
  %2 = nn.erf %1 : tensor<3x5xf32>
  %3 = nn.constant dense<1.0> : tensor<f32>
  %4 = nn.add %2, %3 : tensor<3x5xf32>
  %5 = nn.mul %x, %4 : tensor<3x5xf32>
  %6 = nn.constant dense<0.5> : tensor<f32>
  %7 = nn.mul %5, %6 : tensor<3x5xf32>
  return %7 : tensor<3x5xf32>
}

// CHECK-LABEL: @gelu_of_two_values(
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: nn.erf
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.mul %y,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @gelu_of_two_values(%x: tensor<3x5xf32>, %y: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<1.4142135> : tensor<f32>
  %1 = nn.div %x, %0 : tensor<3x5xf32>
  %2 = nn.erf %1 : tensor<3x5xf32>
  %3 = nn.constant dense<1.0> : tensor<f32>
  %4 = nn.add %2, %3 : tensor<3x5xf32>
  %5 = nn.mul %y, %4 : tensor<3x5xf32>
  %6 = nn.constant dense<0.5> : tensor<f32>
  %7 = nn.mul %5, %6 : tensor<3x5xf32>
  return %7 : tensor<3x5xf32>
}

// CHECK-LABEL: @gelu_whose_constant_widens(
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: nn.erf
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @gelu_whose_constant_widens(%x: tensor<5xf32>) -> tensor<2x5xf32> {
  %0 = nn.constant dense<1.4142135> : tensor<f32>
  %1 = nn.div %x, %0 : tensor<5xf32>
  %2 = nn.erf %1 : tensor<5xf32>
  %3 = nn.constant dense<1.0> : tensor<2x5xf32>
  %4 = nn.add %2, %3 : tensor<2x5xf32>
  %5 = nn.mul %x, %4 : tensor<2x5xf32>
  %6 = nn.constant dense<0.5> : tensor<f32>
  %7 = nn.mul %5, %6 : tensor<2x5xf32>
  return %7 : tensor<2x5xf32>
}

// CHECK-LABEL: @gelu_tanh(
// CHECK-NEXT: nn.gelu_tanh %x
// CHECK-NEXT: return
func.func @gelu_tanh(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<0.5> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<3x5xf32>
  %2 = nn.constant dense<3.0> : tensor<f32>
  %3 = nn.pow %x, %2 : tensor<3x5xf32>
  %4 = nn.constant dense<0.044715> : tensor<f32>
  %5 = nn.mul %3, %4 : tensor<3x5xf32>
  %6 = nn.add %x, %5 : tensor<3x5xf32>
  %7 = nn.constant dense<0.7978846> : tensor<f32>
  %8 = nn.mul %6, %7 : tensor<3x5xf32>
  %9 = nn.tanh %8 : tensor<3x5xf32>
  %10 = nn.constant dense<1.0> : tensor<f32>
  %11 = nn.add %9, %10 : tensor<3x5xf32>
  %12 = nn.mul %1, %11 : tensor<3x5xf32>
  return %12 : tensor<3x5xf32>
}

// CHECK-LABEL: @gelu_tanh_factored(
// CHECK-NEXT: nn.gelu_tanh %x
// CHECK-NEXT: return
func.func @gelu_tanh_factored(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<0.5> : tensor<f32>
  %1 = nn.mul %0, %x : tensor<3x5xf32>
  %2 = nn.constant dense<1.0> : tensor<f32>
  %3 = nn.constant dense<0.7978846> : tensor<f32>
  %4 = nn.mul %x, %3 : tensor<3x5xf32>
  %5 = nn.constant dense<1.0> : tensor<f32>
  %6 = nn.constant dense<0.044715> : tensor<f32>
  %7 = nn.mul %6, %x : tensor<3x5xf32>
  %8 = nn.mul %7, %x : tensor<3x5xf32>
  %9 = nn.add %5, %8 : tensor<3x5xf32>
  %10 = nn.mul %4, %9 : tensor<3x5xf32>
  %11 = nn.tanh %10 : tensor<3x5xf32>
  %12 = nn.add %2, %11 : tensor<3x5xf32>
  %13 = nn.mul %1, %12 : tensor<3x5xf32>
  return %13 : tensor<3x5xf32>
}

// CHECK-LABEL: @sigmoid(
// CHECK-NEXT: nn.sigmoid %x
// CHECK-NEXT: return
func.func @sigmoid(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.constant dense<1.0> : tensor<f32>
  %2 = nn.neg %x : tensor<3x5xf32>
  %3 = nn.exp %2 : tensor<3x5xf32>
  %4 = nn.add %1, %3 : tensor<3x5xf32>
  %5 = nn.div %0, %4 : tensor<3x5xf32>
  return %5 : tensor<3x5xf32>
}

// CHECK-LABEL: @silu(
// CHECK-NEXT: nn.silu %x
// CHECK-NEXT: return
func.func @silu(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.sigmoid %x : tensor<3x5xf32>
  %1 = nn.mul %0, %x : tensor<3x5xf32>
  return %1 : tensor<3x5xf32>
}

// CHECK-LABEL: @silu_by_division(
// CHECK-NEXT: nn.silu %x
// CHECK-NEXT: return
func.func @silu_by_division(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.neg %x : tensor<3x5xf32>
  %2 = nn.exp %1 : tensor<3x5xf32>
  %3 = nn.add %0, %2 : tensor<3x5xf32>
  %4 = nn.div %x, %3 : tensor<3x5xf32>
  return %4 : tensor<3x5xf32>
}

// CHECK-LABEL: @gate_is_an_output(
// CHECK-NEXT: nn.sigmoid %x
// CHECK-NEXT: nn.mul {{.*}}, %x
// CHECK-NEXT: return
func.func @gate_is_an_output(%x: tensor<3x5xf32>) -> (tensor<3x5xf32>, tensor<3x5xf32>) {
  %0 = nn.sigmoid %x : tensor<3x5xf32>
  %1 = nn.mul %0, %x : tensor<3x5xf32>
  return %1, %0 : tensor<3x5xf32>, tensor<3x5xf32>
}

// CHECK-LABEL: @hard_swish(
// CHECK-NEXT: nn.hard_swish %x
// CHECK-NEXT: return
func.func @hard_swish(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<0.16666667> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<3x5xf32>
  %2 = nn.constant dense<0.5> : tensor<f32>
  %3 = nn.add %1, %2 : tensor<3x5xf32>
  %4 = nn.constant dense<0.0> : tensor<f32>
  %5 = nn.constant dense<1.0> : tensor<f32>
  %6 = nn.clamp %3, %4, %5 : tensor<3x5xf32>
  %7 = nn.mul %x, %6 : tensor<3x5xf32>
  return %7 : tensor<3x5xf32>
}

// CHECK-LABEL: @hard_swish_by_relu6(
// CHECK-NEXT: nn.hard_swish %x
// CHECK-NEXT: return
func.func @hard_swish_by_relu6(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<3.0> : tensor<f32>
  %1 = nn.add %x, %0 : tensor<3x5xf32>
  %2 = nn.relu %1 : tensor<3x5xf32>
  %3 = nn.constant dense<6.0> : tensor<f32>
  %4 = nn.min %2, %3 : tensor<3x5xf32>
  %5 = nn.mul %x, %4 : tensor<3x5xf32>
  %6 = nn.constant dense<6.0> : tensor<f32>
  %7 = nn.div %5, %6 : tensor<3x5xf32>
  return %7 : tensor<3x5xf32>
}

// CHECK-LABEL: @hard_swish_with_another_slope(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.clamp
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: return
func.func @hard_swish_with_another_slope(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<0.2> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<3x5xf32>
  %2 = nn.constant dense<0.5> : tensor<f32>
  %3 = nn.add %1, %2 : tensor<3x5xf32>
  %4 = nn.constant dense<0.0> : tensor<f32>
  %5 = nn.constant dense<1.0> : tensor<f32>
  %6 = nn.clamp %3, %4, %5 : tensor<3x5xf32>
  %7 = nn.mul %x, %6 : tensor<3x5xf32>
  return %7 : tensor<3x5xf32>
}

// CHECK-LABEL: @leaky_relu(
// CHECK-NEXT: nn.leaky_relu %x,
// CHECK-NEXT: return
func.func @leaky_relu(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %zero = nn.constant dense<0.0> : tensor<f32>
  %slope = nn.constant dense<0.1> : tensor<f32>
  %0 = nn.lt %x, %zero : tensor<3x5xi1>
  %1 = nn.mul %x, %slope : tensor<3x5xf32>
  %2 = nn.select %0, %1, %x : tensor<3x5xf32>
  return %2 : tensor<3x5xf32>
}

// Seven digits are the square root of 2 in float32, but another number in float64.
// CHECK-LABEL: @gelu_with_a_short_constant(
// CHECK-NOT: nn.gelu
// CHECK: return
func.func @gelu_with_a_short_constant(%x: tensor<3x5xf64>) -> tensor<3x5xf64> {
  %0 = nn.constant dense<1.4142135> : tensor<f64>
  %1 = nn.div %x, %0 : tensor<3x5xf64>
  %2 = nn.erf %1 : tensor<3x5xf64>
  %3 = nn.constant dense<1.0> : tensor<f64>
  %4 = nn.add %2, %3 : tensor<3x5xf64>
  %5 = nn.mul %x, %4 : tensor<3x5xf64>
  %6 = nn.constant dense<0.5> : tensor<f64>
  %7 = nn.mul %5, %6 : tensor<3x5xf64>
  return %7 : tensor<3x5xf64>
}

// CHECK-LABEL: @gelu_from_erfc(
// CHECK-NEXT: nn.gelu %x
// CHECK-NEXT: return
func.func @gelu_from_erfc(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<0.5> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<3x5xf32>
  %2 = nn.neg %x : tensor<3x5xf32>
  %3 = nn.constant dense<0.70710677> : tensor<f32>
  %4 = nn.mul %2, %3 : tensor<3x5xf32>
  %5 = nn.erfc %4 : tensor<3x5xf32>
  %6 = nn.mul %1, %5 : tensor<3x5xf32>
  return %6 : tensor<3x5xf32>
}

// CHECK-LABEL: @erfc_of_the_other_sign(
// CHECK-NOT: nn.gelu
// CHECK: return
func.func @erfc_of_the_other_sign(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<0.5> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<3x5xf32>
  %2 = nn.constant dense<0.70710677> : tensor<f32>
  %3 = nn.mul %x, %2 : tensor<3x5xf32>
  %4 = nn.erfc %3 : tensor<3x5xf32>
  %5 = nn.mul %1, %4 : tensor<3x5xf32>
  return %5 : tensor<3x5xf32>
}

// CHECK-LABEL: @softmax_from_minus_infinity(
// CHECK-NEXT: nn.softmax %x {over = [1]}
// CHECK-NEXT: return
func.func @softmax_from_minus_infinity(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<0xFF800000> : tensor<f32>
  %1 = nn.reduce_max %x {over = [1]} : tensor<3x1xf32>
  %2 = nn.max %0, %1 : tensor<3x1xf32>
  %3 = nn.sub %x, %2 : tensor<3x5xf32>
  %4 = nn.exp %3 : tensor<3x5xf32>
  %5 = nn.reduce_sum %4 {over = [1]} : tensor<3x1xf32>
  %6 = nn.div %4, %5 : tensor<3x5xf32>
  return %6 : tensor<3x5xf32>
}

// CHECK-LABEL: @softmax_under_vmap(
// CHECK-NEXT: nn.transpose %x
// CHECK-NEXT: nn.softmax {{.*}} {over = [2]}
// CHECK-NEXT: return
func.func @softmax_under_vmap(%x: tensor<2x3x4xf32>) -> tensor<3x2x4xf32> {
  %0 = nn.transpose %x {perm = [1, 0, 2]} : tensor<3x2x4xf32>
  %1 = nn.reduce_max %x {over = [2]} : tensor<2x3x1xf32>
  %2 = nn.transpose %1 {perm = [1, 0, 2]} : tensor<3x2x1xf32>
  %3 = nn.sub %0, %2 : tensor<3x2x4xf32>
  %4 = nn.exp %3 : tensor<3x2x4xf32>
  %5 = nn.reduce_sum %4 {over = [2]} : tensor<3x2x1xf32>
  %6 = nn.div %4, %5 : tensor<3x2x4xf32>
  return %6 : tensor<3x2x4xf32>
}

// CHECK-LABEL: @peaks_of_other_rows(
// CHECK-NOT: nn.softmax
// CHECK: return
func.func @peaks_of_other_rows(%x: tensor<3x3x4xf32>) -> tensor<3x3x4xf32> {
  %0 = nn.transpose %x {perm = [1, 0, 2]} : tensor<3x3x4xf32>
  %1 = nn.reduce_max %x {over = [2]} : tensor<3x3x1xf32>
  %2 = nn.sub %0, %1 : tensor<3x3x4xf32>
  %3 = nn.exp %2 : tensor<3x3x4xf32>
  %4 = nn.reduce_sum %3 {over = [2]} : tensor<3x3x1xf32>
  %5 = nn.div %3, %4 : tensor<3x3x4xf32>
  return %5 : tensor<3x3x4xf32>
}
