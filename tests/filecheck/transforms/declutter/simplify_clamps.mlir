// RUN: nnopt-opt %s -p 'nn-simplify{check=true}' --elide-constants | filecheck %s

// CHECK-LABEL: @chain(
// CHECK-NEXT: nn.constant dense<-1.0> : tensor<f32>
// CHECK-NEXT: nn.constant dense<2.0> : tensor<f32>
// CHECK-NEXT: nn.clamp %x,
// CHECK-NEXT: return
func.func @chain(%x: tensor<9xf32>) -> tensor<9xf32> {
  %0 = nn.constant dense<4.0> : tensor<f32>
  %1 = nn.min %x, %0 : tensor<9xf32>
  %2 = nn.constant dense<-1.0> : tensor<f32>
  %3 = nn.max %1, %2 : tensor<9xf32>
  %4 = nn.constant dense<2.0> : tensor<f32>
  %5 = nn.min %3, %4 : tensor<9xf32>
  return %5 : tensor<9xf32>
}

// The result is 0, or NaN for NaN.
// CHECK-LABEL: @crossed_bounds(
// CHECK-NEXT: nn.constant dense<0.0> : tensor<f32>
// CHECK-NEXT: nn.constant dense<0.0> : tensor<f32>
// CHECK-NEXT: nn.clamp %x,
// CHECK-NEXT: return
func.func @crossed_bounds(%x: tensor<9xf32>) -> tensor<9xf32> {
  %0 = nn.constant dense<5.0> : tensor<f32>
  %1 = nn.max %x, %0 : tensor<9xf32>
  %2 = nn.constant dense<0.0> : tensor<f32>
  %3 = nn.min %1, %2 : tensor<9xf32>
  return %3 : tensor<9xf32>
}

// CHECK-LABEL: @crossed_the_other_way(
// CHECK-NEXT: nn.constant dense<5.0> : tensor<f32>
// CHECK-NEXT: nn.constant dense<5.0> : tensor<f32>
// CHECK-NEXT: nn.clamp %x,
// CHECK-NEXT: return
func.func @crossed_the_other_way(%x: tensor<9xf32>) -> tensor<9xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.min %x, %0 : tensor<9xf32>
  %2 = nn.constant dense<5.0> : tensor<f32>
  %3 = nn.max %1, %2 : tensor<9xf32>
  return %3 : tensor<9xf32>
}

// CHECK-LABEL: @disjoint_ranges(
// CHECK-NEXT: nn.constant dense<2> : tensor<i32>
// CHECK-NEXT: nn.constant dense<2> : tensor<i32>
// CHECK-NEXT: nn.clamp %x,
// CHECK-NEXT: return
func.func @disjoint_ranges(%x: tensor<9xi32>) -> tensor<9xi32> {
  %0 = nn.constant dense<0> : tensor<i32>
  %1 = nn.constant dense<1> : tensor<i32>
  %2 = nn.clamp %x, %0, %1 : tensor<9xi32>
  %3 = nn.constant dense<2> : tensor<i32>
  %4 = nn.constant dense<3> : tensor<i32>
  %5 = nn.clamp %2, %3, %4 : tensor<9xi32>
  return %5 : tensor<9xi32>
}

// CHECK-LABEL: @one_side(
// CHECK-NEXT: nn.relu %x
// CHECK-NEXT: return
func.func @one_side(%x: tensor<9xf32>) -> tensor<9xf32> {
  %0 = nn.relu %x : tensor<9xf32>
  %1 = nn.constant dense<-2.0> : tensor<f32>
  %2 = nn.max %0, %1 : tensor<9xf32>
  return %2 : tensor<9xf32>
}

// CHECK-LABEL: @relu(
// CHECK-NEXT: nn.relu %x
// CHECK-NEXT: return
func.func @relu(%x: tensor<9xf32>) -> tensor<9xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.max %x, %0 : tensor<9xf32>
  return %1 : tensor<9xf32>
}

// CHECK-LABEL: @nan_bound(
// CHECK-NEXT: nn.constant dense<0x7FC00000> : tensor<f32>
// CHECK-NEXT: nn.max %x,
// CHECK-NEXT: nn.constant dense<3.0> : tensor<f32>
// CHECK-NEXT: nn.min
// CHECK-NEXT: return
func.func @nan_bound(%x: tensor<9xf32>) -> tensor<9xf32> {
  %0 = nn.constant dense<0x7FC00000> : tensor<f32>
  %1 = nn.max %x, %0 : tensor<9xf32>
  %2 = nn.constant dense<3.0> : tensor<f32>
  %3 = nn.min %1, %2 : tensor<9xf32>
  return %3 : tensor<9xf32>
}

// CHECK-LABEL: @booleans(
// CHECK-NEXT: nn.constant dense<false> : tensor<i1>
// CHECK-NEXT: nn.max %x,
// CHECK-NEXT: return
func.func @booleans(%x: tensor<9xi1>) -> tensor<9xi1> {
  %0 = nn.constant dense<false> : tensor<i1>
  %1 = nn.max %x, %0 : tensor<9xi1>
  return %1 : tensor<9xi1>
}
