// RUN: nnopt-opt %s -p 'nn-simplify{check=true}' --elide-constants | %without_constants | filecheck %s

// CHECK-LABEL: @sixth_power(
// CHECK-NEXT: nn.square %x
// CHECK-NEXT: nn.mul {{.*}}, %x
// CHECK-NEXT: nn.square
// CHECK-NEXT: return
func.func @sixth_power(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.constant dense<6.0> : tensor<f32>
  %1 = nn.pow %x, %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// The reciprocal comes first.
// CHECK-LABEL: @negative_power(
// CHECK-NEXT: nn.div {{.*}}, %x
// CHECK-NEXT: nn.square
// CHECK-NEXT: return
func.func @negative_power(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.constant dense<-2.0> : tensor<f32>
  %1 = nn.pow %x, %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @zeroth_power(
// CHECK-NEXT: nn.broadcast {{.*}} {shape = [5]}
// CHECK-NEXT: return
func.func @zeroth_power(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.pow %x, %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @root_of_a_size(
// CHECK-NEXT: nn.abs %x
// CHECK-NEXT: nn.sqrt
// CHECK-NEXT: return
func.func @root_of_a_size(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.abs %x : tensor<5xf32>
  %1 = nn.constant dense<0.5> : tensor<f32>
  %2 = nn.pow %0, %1 : tensor<5xf32>
  return %2 : tensor<5xf32>
}

// CHECK-LABEL: @negative_root(
// CHECK-NEXT: nn.sigmoid %x
// CHECK-NEXT: nn.abs
// CHECK-NEXT: nn.rsqrt
// CHECK-NEXT: return
func.func @negative_root(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.sigmoid %x : tensor<5xf32>
  %1 = nn.constant dense<-0.5> : tensor<f32>
  %2 = nn.pow %0, %1 : tensor<5xf32>
  return %2 : tensor<5xf32>
}

// `pow` gives infinity for minus infinity, and `sqrt` NaN.
// CHECK-LABEL: @root_of_anything(
// CHECK-NEXT: nn.pow %x,
// CHECK-NEXT: return
func.func @root_of_anything(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.constant dense<0.5> : tensor<f32>
  %1 = nn.pow %x, %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @powers_of_halves(
// CHECK-NEXT: nn.pow %x,
// CHECK-NEXT: nn.abs %x
// CHECK-NEXT: nn.pow
// CHECK-NEXT: return
func.func @powers_of_halves(%x: tensor<5xf16>) -> (tensor<5xf16>, tensor<5xf16>) {
  %0 = nn.constant dense<4.0> : tensor<f16>
  %1 = nn.pow %x, %0 : tensor<5xf16>
  %2 = nn.abs %x : tensor<5xf16>
  %3 = nn.constant dense<0.5> : tensor<f16>
  %4 = nn.pow %2, %3 : tensor<5xf16>
  return %1, %4 : tensor<5xf16>, tensor<5xf16>
}

// The square may overflow, so only fast_math cancels the two.
// CHECK-LABEL: @root_of_square(
// CHECK-NEXT: nn.square %x
// CHECK-NEXT: nn.sqrt
// CHECK-NEXT: return
func.func @root_of_square(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.mul %x, %x : tensor<5xf32>
  %1 = nn.sqrt %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}
