// RUN: nnopt-opt %s -p 'nn-use-integers{check=true}' | %without_constants | filecheck %s

// An exact sum is allowed even where its result is rounded next.
// CHECK-LABEL: @scale_per_column(
// CHECK: nn.matmul {{.*}} {widen = true} : tensor<2x3xi32>
// CHECK-NEXT: nn.cast
// CHECK-NEXT: nn.mul %s, %t
func.func @scale_per_column(%x: tensor<2x4xui8>, %w: tensor<4x3xi8>, %zero: tensor<ui8>, %s: tensor<f32>, %t: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = nn.cast %x {dtype = i16} : tensor<2x4xi16>
  %1 = nn.cast %zero {dtype = i16} : tensor<i16>
  %2 = nn.sub %0, %1 : tensor<2x4xi16>
  %3 = nn.cast %2 {dtype = f32} : tensor<2x4xf32>
  %a = nn.mul %3, %s : tensor<2x4xf32>
  %4 = nn.cast %w {dtype = i16} : tensor<4x3xi16>
  %5 = nn.cast %4 {dtype = f32} : tensor<4x3xf32>
  %b = nn.mul %5, %t : tensor<4x3xf32>
  %y = nn.matmul %a, %b : tensor<2x3xf32>
  %rounded = nn.round %y : tensor<2x3xf32>
  return %rounded : tensor<2x3xf32>
}

// CHECK-LABEL: @scale_along_the_sum(
// CHECK: nn.matmul %a, %b : tensor<2x3xf32>
func.func @scale_along_the_sum(%x: tensor<2x4xui8>, %w: tensor<4x3xi8>, %zero: tensor<ui8>, %s: tensor<f32>, %t: tensor<4x1xf32>) -> tensor<2x3xf32> {
  %0 = nn.cast %x {dtype = i16} : tensor<2x4xi16>
  %1 = nn.cast %zero {dtype = i16} : tensor<i16>
  %2 = nn.sub %0, %1 : tensor<2x4xi16>
  %3 = nn.cast %2 {dtype = f32} : tensor<2x4xf32>
  %a = nn.mul %3, %s : tensor<2x4xf32>
  %4 = nn.cast %w {dtype = i16} : tensor<4x3xi16>
  %5 = nn.cast %4 {dtype = f32} : tensor<4x3xf32>
  %b = nn.mul %5, %t : tensor<4x3xf32>
  %y = nn.matmul %a, %b : tensor<2x3xf32>
  %rounded = nn.round %y : tensor<2x3xf32>
  return %rounded : tensor<2x3xf32>
}

// CHECK-LABEL: @sum_too_long(
// CHECK: nn.matmul %a, %b : tensor<2x3xf32>
func.func @sum_too_long(%x: tensor<2x33026xui8>, %w: tensor<33026x3xi8>, %zero: tensor<ui8>, %s: tensor<f32>, %t: tensor<3xf32>) -> tensor<2x3xf32> {
  %0 = nn.cast %x {dtype = i16} : tensor<2x33026xi16>
  %1 = nn.cast %zero {dtype = i16} : tensor<i16>
  %2 = nn.sub %0, %1 : tensor<2x33026xi16>
  %3 = nn.cast %2 {dtype = f32} : tensor<2x33026xf32>
  %a = nn.mul %3, %s : tensor<2x33026xf32>
  %4 = nn.cast %w {dtype = i16} : tensor<33026x3xi16>
  %5 = nn.cast %4 {dtype = f32} : tensor<33026x3xf32>
  %b = nn.mul %5, %t : tensor<33026x3xf32>
  %y = nn.matmul %a, %b : tensor<2x3xf32>
  %rounded = nn.round %y : tensor<2x3xf32>
  return %rounded : tensor<2x3xf32>
}

// CHECK-LABEL: @scales_would_overflow(
// CHECK: nn.matmul %a, %b : tensor<2x3xf32>
func.func @scales_would_overflow(%x: tensor<2x4xui8>, %w: tensor<4x3xi8>) -> tensor<2x3xf32> {
  %s = nn.constant dense<1.0e+20> : tensor<f32>
  %0 = nn.cast %x {dtype = i16} : tensor<2x4xi16>
  %1 = nn.cast %0 {dtype = f32} : tensor<2x4xf32>
  %a = nn.mul %1, %s : tensor<2x4xf32>
  %2 = nn.cast %w {dtype = i16} : tensor<4x3xi16>
  %3 = nn.cast %2 {dtype = f32} : tensor<4x3xf32>
  %b = nn.mul %3, %s : tensor<4x3xf32>
  %y = nn.matmul %a, %b : tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}
