// RUN: nnopt-opt %s -p 'nn-simplify{check=true}' --elide-constants | %without_constants | filecheck %s

// CHECK-LABEL: @relu_of_a_sigmoid(
// CHECK-NEXT: nn.sigmoid %x
// CHECK-NEXT: return
func.func @relu_of_a_sigmoid(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.sigmoid %x : tensor<5xf32>
  %1 = nn.relu %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @through_arithmetic_and_views(
// CHECK-NEXT: nn.tanh %x
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.reshape {{.*}} {shape = [3, 2]}
// CHECK-NEXT: return
func.func @through_arithmetic_and_views(%x: tensor<6xf32>) -> tensor<3x2xf32> {
  %0 = nn.tanh %x : tensor<6xf32>
  %1 = nn.constant dense<2.0> : tensor<f32>
  %2 = nn.mul %0, %1 : tensor<6xf32>
  %3 = nn.constant dense<3.0> : tensor<f32>
  %4 = nn.add %2, %3 : tensor<6xf32>
  %5 = nn.reshape %4 {shape = [3, 2]} : tensor<3x2xf32>
  %6 = nn.constant dense<0.0> : tensor<f32>
  %7 = nn.constant dense<6.0> : tensor<f32>
  %8 = nn.clamp %5, %6, %7 : tensor<3x2xf32>
  return %8 : tensor<3x2xf32>
}

// CHECK-LABEL: @size_of_a_pooled_relu(
// CHECK-NEXT: nn.relu %x
// CHECK-NEXT: nn.max_pool {{.*}} {strides = [2], dilations = [1], low = [1], high = [1], window = [3]}
// CHECK-NEXT: return
func.func @size_of_a_pooled_relu(%x: tensor<5xf32>) -> tensor<3xf32> {
  %0 = nn.relu %x : tensor<5xf32>
  %1 = nn.max_pool %0 {strides = [2], dilations = [1], low = [1], high = [1], window = [3]} : tensor<3xf32>
  %2 = nn.abs %1 : tensor<3xf32>
  return %2 : tensor<3xf32>
}

// CHECK-LABEL: @bound_within_reach(
// CHECK-NEXT: nn.tanh %x
// CHECK-NEXT: nn.clamp
// CHECK-NEXT: return
func.func @bound_within_reach(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.tanh %x : tensor<5xf32>
  %1 = nn.constant dense<0.0> : tensor<f32>
  %2 = nn.constant dense<1.0> : tensor<f32>
  %3 = nn.clamp %0, %1, %2 : tensor<5xf32>
  return %3 : tensor<5xf32>
}

// Such a window gives minus infinity.
// CHECK-LABEL: @window_in_the_padding(
// CHECK-NEXT: nn.exp %x
// CHECK-NEXT: nn.max_pool {{.*}} {strides = [1], dilations = [1], low = [2], high = [0], window = [2]}
// CHECK-NEXT: nn.abs
// CHECK-NEXT: return
func.func @window_in_the_padding(%x: tensor<5xf32>) -> tensor<6xf32> {
  %0 = nn.exp %x : tensor<5xf32>
  %1 = nn.max_pool %0 {strides = [1], dilations = [1], low = [2], high = [0], window = [2]} : tensor<6xf32>
  %2 = nn.abs %1 : tensor<6xf32>
  return %2 : tensor<6xf32>
}

// CHECK-LABEL: @quantized_again(
// CHECK-NEXT: return %q
func.func @quantized_again(%q: tensor<5xui8>) -> tensor<5xui8> {
  %0 = nn.cast %q {dtype = i16} : tensor<5xi16>
  %1 = nn.constant dense<128> : tensor<i16>
  %2 = nn.sub %0, %1 : tensor<5xi16>
  %3 = nn.cast %2 {dtype = f32} : tensor<5xf32>
  %4 = nn.constant dense<0.05> : tensor<f32>
  %5 = nn.mul %3, %4 : tensor<5xf32>
  %6 = nn.constant dense<0.05> : tensor<f32>
  %7 = nn.div %5, %6 : tensor<5xf32>
  %8 = nn.round %7 : tensor<5xf32>
  %9 = nn.constant dense<128.0> : tensor<f32>
  %10 = nn.add %8, %9 : tensor<5xf32>
  %11 = nn.cast %10 {dtype = ui8} : tensor<5xui8>
  return %11 : tensor<5xui8>
}

// CHECK-LABEL: @another_zero_point(
// CHECK-NEXT: nn.cast %q {dtype = i16}
// CHECK-NEXT: nn.sub
// CHECK-NEXT: nn.cast {{.*}} {dtype = f32}
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.div
// CHECK-NEXT: nn.round
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.cast {{.*}} {dtype = ui8}
// CHECK-NEXT: return
func.func @another_zero_point(%q: tensor<5xui8>) -> tensor<5xui8> {
  %0 = nn.cast %q {dtype = i16} : tensor<5xi16>
  %1 = nn.constant dense<128> : tensor<i16>
  %2 = nn.sub %0, %1 : tensor<5xi16>
  %3 = nn.cast %2 {dtype = f32} : tensor<5xf32>
  %4 = nn.constant dense<0.05> : tensor<f32>
  %5 = nn.mul %3, %4 : tensor<5xf32>
  %6 = nn.constant dense<0.05> : tensor<f32>
  %7 = nn.div %5, %6 : tensor<5xf32>
  %8 = nn.round %7 : tensor<5xf32>
  %9 = nn.constant dense<127.0> : tensor<f32>
  %10 = nn.add %8, %9 : tensor<5xf32>
  %11 = nn.cast %10 {dtype = ui8} : tensor<5xui8>
  return %11 : tensor<5xui8>
}

// CHECK-LABEL: @scale_that_overflows(
// CHECK-NEXT: nn.cast %q {dtype = i16}
// CHECK-NEXT: nn.sub
// CHECK-NEXT: nn.cast {{.*}} {dtype = f32}
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.div
// CHECK-NEXT: nn.round
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.cast {{.*}} {dtype = ui8}
// CHECK-NEXT: return
func.func @scale_that_overflows(%q: tensor<5xui8>) -> tensor<5xui8> {
  %0 = nn.cast %q {dtype = i16} : tensor<5xi16>
  %1 = nn.constant dense<128> : tensor<i16>
  %2 = nn.sub %0, %1 : tensor<5xi16>
  %3 = nn.cast %2 {dtype = f32} : tensor<5xf32>
  %4 = nn.constant dense<1.0e+38> : tensor<f32>
  %5 = nn.mul %3, %4 : tensor<5xf32>
  %6 = nn.constant dense<1.0e+38> : tensor<f32>
  %7 = nn.div %5, %6 : tensor<5xf32>
  %8 = nn.round %7 : tensor<5xf32>
  %9 = nn.constant dense<128.0> : tensor<f32>
  %10 = nn.add %8, %9 : tensor<5xf32>
  %11 = nn.cast %10 {dtype = ui8} : tensor<5xui8>
  return %11 : tensor<5xui8>
}
