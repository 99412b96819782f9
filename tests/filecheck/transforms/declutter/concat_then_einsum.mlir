// RUN: nnopt-opt %s -p 'nn-concat-then-einsum{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @constant_weights(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,k->m"}
// CHECK-NEXT: nn.einsum %y, {{.*}} {equation = "mk,k->m"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @constant_weights(%x: tensor<?x16xf32, #nn.dims<batch, 16>>, %y: tensor<?x17xf32, #nn.dims<batch, 17>>) -> tensor<?xf32, #nn.dims<batch>> {
  %0 = nn.concat %x, %y {axis = 1} : tensor<?x33xf32, #nn.dims<batch, 33>>
  %1 = nn.constant dense<[2.2, -2.3, -3.3, 1.8, -3.1, 0.6, -2.2, -1.54, 0.3, 2.53, -2.04, 0.3, 1.4, -3.54, -0.54, 3.4, -3.54, 0.4, -0.7, -3.2, 0.4, 0.9, -3.2, 2.8, 2.2, 0.8, 1.53, 2.8, -1.2, -3.8, 1.9, 3.9, 1.53]> : tensor<33xf32>
  %2 = nn.einsum %0, %1 {equation = "mk,k->m"} : tensor<?xf32, #nn.dims<batch>>
  return %2 : tensor<?xf32, #nn.dims<batch>>
}

// CHECK-LABEL: @run_time_weights(
// CHECK-NEXT: nn.slice %w {axis = 1, start = 0, size = 16}
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,nk->mn"}
// CHECK-NEXT: nn.slice %w {axis = 1, start = 16, size = 19}
// CHECK-NEXT: nn.einsum %y, {{.*}} {equation = "mk,nk->mn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @run_time_weights(%x: tensor<2x16xf32>, %y: tensor<2x19xf32>, %w: tensor<3x35xf32>) -> tensor<2x3xf32> {
  %0 = nn.concat %x, %y {axis = 1} : tensor<2x35xf32>
  %1 = nn.einsum %0, %w {equation = "mk,nk->mn"} : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @free_axis(
// CHECK-NEXT: nn.concat %x, %y {axis = 0}
// CHECK-NEXT: nn.einsum {{.*}}, %w {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @free_axis(%x: tensor<16x3xf32>, %y: tensor<17x3xf32>, %w: tensor<3x2xf32>) -> tensor<33x2xf32> {
  %0 = nn.concat %x, %y {axis = 0} : tensor<33x3xf32>
  %1 = nn.einsum %0, %w {equation = "mk,kn->mn"} : tensor<33x2xf32>
  return %1 : tensor<33x2xf32>
}

// CHECK-LABEL: @narrow_part(
// CHECK-NEXT: nn.concat %x, %y {axis = 1}
// CHECK-NEXT: nn.einsum {{.*}}, %w {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @narrow_part(%x: tensor<2x16xf32>, %y: tensor<2x3xf32>, %w: tensor<19x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.concat %x, %y {axis = 1} : tensor<2x19xf32>
  %1 = nn.einsum %0, %w {equation = "mk,kn->mn"} : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @many_parts(
// CHECK-NEXT: nn.concat %x, %x, %x, %x, %x, %x, %x, %x, %x {axis = 1}
// CHECK-NEXT: nn.einsum {{.*}}, %w {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @many_parts(%x: tensor<2x16xf32>, %w: tensor<144x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.concat %x, %x, %x, %x, %x, %x, %x, %x, %x {axis = 1} : tensor<2x144xf32>
  %1 = nn.einsum %0, %w {equation = "mk,kn->mn"} : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @half_precision(
// CHECK-NEXT: nn.concat %x, %x {axis = 1}
// CHECK-NEXT: nn.einsum {{.*}}, %w {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @half_precision(%x: tensor<2x16xf16>, %w: tensor<32x3xf16>) -> tensor<2x3xf16> {
  %0 = nn.concat %x, %x {axis = 1} : tensor<2x32xf16>
  %1 = nn.einsum %0, %w {equation = "mk,kn->mn"} : tensor<2x3xf16>
  return %1 : tensor<2x3xf16>
}

// CHECK-LABEL: @concat_is_needed(
// CHECK-NEXT: nn.concat %x, %x {axis = 1}
// CHECK-NEXT: nn.einsum {{.*}}, %w {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @concat_is_needed(%x: tensor<2x16xf32>, %w: tensor<32x3xf32>) -> (tensor<2x3xf32>, tensor<2x32xf32>) {
  %0 = nn.concat %x, %x {axis = 1} : tensor<2x32xf32>
  %1 = nn.einsum %0, %w {equation = "mk,kn->mn"} : tensor<2x3xf32>
  return %1, %0 : tensor<2x3xf32>, tensor<2x32xf32>
}
