// RUN: nnopt-opt %s -p 'nn-simplify{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @idle_movements(
// CHECK-NEXT: return %x
func.func @idle_movements(%x: tensor<?x3xf32, #nn.dims<n, 3>>) -> tensor<?x3xf32, #nn.dims<n, 3>> {
  %0 = nn.broadcast %x {shape = [n, 3]} : tensor<?x3xf32, #nn.dims<n, 3>>
  %1 = nn.reshape %0 {shape = [n, 3]} : tensor<?x3xf32, #nn.dims<n, 3>>
  %2 = nn.transpose %1 {perm = [0, 1]} : tensor<?x3xf32, #nn.dims<n, 3>>
  %3 = nn.slice %2 {axis = 0, start = 0, size = n} : tensor<?x3xf32, #nn.dims<n, 3>>
  %4 = nn.constant dense<7.0> : tensor<f32>
  %5 = nn.pad %3, %4 {low = [0, 0], high = [0, 0]} : tensor<?x3xf32, #nn.dims<n, 3>>
  %6 = nn.concat %5 {axis = 1} : tensor<?x3xf32, #nn.dims<n, 3>>
  return %6 : tensor<?x3xf32, #nn.dims<n, 3>>
}

// CHECK-LABEL: @reversal(
// CHECK-NEXT: nn.slice %x {axis = 0, start = 4, size = 5, step = -1}
// CHECK-NEXT: return
func.func @reversal(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.slice %x {axis = 0, start = 4, size = 5, step = -1} : tensor<5xf32>
  return %0 : tensor<5xf32>
}

// CHECK-LABEL: @reshapes(
// CHECK-NEXT: nn.reshape %x {shape = [2, 12]}
// CHECK-NEXT: return
func.func @reshapes(%x: tensor<2x3x4xf32>) -> tensor<2x12xf32> {
  %0 = nn.reshape %x {shape = [6, 4]} : tensor<6x4xf32>
  %1 = nn.reshape %0 {shape = [2, 12]} : tensor<2x12xf32>
  return %1 : tensor<2x12xf32>
}

// CHECK-LABEL: @transposes_compose_in_order(
// CHECK-NEXT: nn.transpose %x {perm = [1, 2, 0]}
// CHECK-NEXT: return
func.func @transposes_compose_in_order(%x: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %0 = nn.transpose %x {perm = [1, 0, 2]} : tensor<3x2x4xf32>
  %1 = nn.transpose %0 {perm = [0, 2, 1]} : tensor<3x4x2xf32>
  return %1 : tensor<3x4x2xf32>
}

// CHECK-LABEL: @transposes_cancel(
// CHECK-NEXT: return %x
func.func @transposes_cancel(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = nn.transpose %x {perm = [1, 2, 0]} : tensor<3x4x2xf32>
  %1 = nn.transpose %0 {perm = [2, 0, 1]} : tensor<2x3x4xf32>
  return %1 : tensor<2x3x4xf32>
}

// CHECK-LABEL: @transpose_of_unit_axes(
// CHECK-NEXT: nn.reshape %x {shape = [1, 2, 4]}
// CHECK-NEXT: return
func.func @transpose_of_unit_axes(%x: tensor<2x1x4xf32>) -> tensor<1x2x4xf32> {
  %0 = nn.transpose %x {perm = [1, 0, 2]} : tensor<1x2x4xf32>
  return %0 : tensor<1x2x4xf32>
}

// CHECK-LABEL: @broadcasts(
// CHECK-NEXT: nn.broadcast %x {shape = [4, 2, 3]}
// CHECK-NEXT: return
func.func @broadcasts(%x: tensor<3xf32>) -> tensor<4x2x3xf32> {
  %0 = nn.broadcast %x {shape = [2, 3]} : tensor<2x3xf32>
  %1 = nn.broadcast %0 {shape = [4, 2, 3]} : tensor<4x2x3xf32>
  return %1 : tensor<4x2x3xf32>
}

// CHECK-LABEL: @slices(
// CHECK-NEXT: nn.slice %x {axis = 0, start = 9, size = 2, step = -6}
// CHECK-NEXT: return
func.func @slices(%x: tensor<13xf32>) -> tensor<2xf32> {
  %0 = nn.slice %x {axis = 0, start = 11, size = 6, step = -2} : tensor<6xf32>
  %1 = nn.slice %0 {axis = 0, start = 1, size = 2, step = 3} : tensor<2xf32>
  return %1 : tensor<2xf32>
}

// CHECK-LABEL: @pads(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [1, 1], high = [3, 3]}
// CHECK-NEXT: return
func.func @pads(%x: tensor<2x3xf32>) -> tensor<6x7xf32> {
  %0 = nn.constant dense<7.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [1, 0], high = [0, 2]} : tensor<3x5xf32>
  %2 = nn.pad %1, %0 {low = [0, 1], high = [3, 1]} : tensor<6x7xf32>
  return %2 : tensor<6x7xf32>
}

// CHECK-LABEL: @pads_of_different_values(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [1], high = [0]}
// CHECK-NEXT: nn.pad {{.*}} {low = [1], high = [1]}
// CHECK-NEXT: return
func.func @pads_of_different_values(%x: tensor<3xf32>) -> tensor<6xf32> {
  %0 = nn.constant dense<7.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [1], high = [0]} : tensor<4xf32>
  %2 = nn.constant dense<8.0> : tensor<f32>
  %3 = nn.pad %1, %2 {low = [1], high = [1]} : tensor<6xf32>
  return %3 : tensor<6xf32>
}

// CHECK-LABEL: @empty_part(
// CHECK-NEXT: nn.concat %x, %y {axis = 1}
// CHECK-NEXT: return
func.func @empty_part(%x: tensor<2x3xf32>, %e: tensor<2x0xf32>, %y: tensor<2x1xf32>) -> tensor<2x4xf32> {
  %0 = nn.concat %x, %e, %y {axis = 1} : tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @concats(
// CHECK-NEXT: nn.concat %x, %y, %x, %y {axis = 1}
// CHECK-NEXT: return
func.func @concats(%x: tensor<2x3xf32>, %y: tensor<2x1xf32>) -> tensor<2x8xf32> {
  %0 = nn.concat %y, %x {axis = 1} : tensor<2x4xf32>
  %1 = nn.concat %x, %0, %y {axis = 1} : tensor<2x8xf32>
  return %1 : tensor<2x8xf32>
}

// CHECK-LABEL: @concats_of_different_axes(
// CHECK-NEXT: nn.concat %x, %y {axis = 0}
// CHECK-NEXT: nn.concat {{.*}} {axis = 1}
// CHECK-NEXT: return
func.func @concats_of_different_axes(%x: tensor<2x3xf32>, %y: tensor<1x3xf32>) -> tensor<3x6xf32> {
  %0 = nn.concat %x, %y {axis = 0} : tensor<3x3xf32>
  %1 = nn.concat %0, %0 {axis = 1} : tensor<3x6xf32>
  return %1 : tensor<3x6xf32>
}

// CHECK-LABEL: @gather_of_one_index(
// CHECK-NEXT: nn.slice %x {axis = 1, start = n - 1, size = 1}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [2, 4]}
// CHECK-NEXT: return
func.func @gather_of_one_index(%x: tensor<2x?x4xf32, #nn.dims<2, n, 4>>) -> tensor<2x4xf32>
    attributes {nn.guards = #nn.guards<[n - 1, "ge"]>} {
  %0 = nn.constant dense<-1> : tensor<i64>
  %1 = nn.gather %x, %0 {axis = 1} : tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}

// CHECK-LABEL: @gather_of_a_range(
// CHECK-NEXT: nn.slice %x {axis = 0, start = 1, size = 3}
// CHECK-NEXT: return
func.func @gather_of_a_range(%x: tensor<5x3xf32>) -> tensor<3x3xf32> {
  %0 = nn.constant dense<[1, 2, 3]> : tensor<3xi64>
  %1 = nn.gather %x, %0 {axis = 0} : tensor<3x3xf32>
  return %1 : tensor<3x3xf32>
}

// CHECK-LABEL: @gather_across_the_end(
// CHECK-NEXT: nn.gather %x, {{.*}} {axis = 0}
// CHECK-NEXT: return
func.func @gather_across_the_end(%x: tensor<5x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[-1, 0]> : tensor<2xi64>
  %1 = nn.gather %x, %0 {axis = 0} : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @gather_out_of_range(
// CHECK-NEXT: nn.gather %x, {{.*}} {axis = 0}
// CHECK-NEXT: return
func.func @gather_out_of_range(%x: tensor<5x3xf32>) -> tensor<3xf32> {
  %0 = nn.constant dense<5> : tensor<i64>
  %1 = nn.gather %x, %0 {axis = 0} : tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: @gather_that_may_be_out_of_range(
// CHECK-NEXT: nn.gather %x, {{.*}} {axis = 0}
// CHECK-NEXT: return
func.func @gather_that_may_be_out_of_range(%x: tensor<?x3xf32, #nn.dims<n, 3>>) -> tensor<3xf32> {
  %0 = nn.constant dense<2> : tensor<i64>
  %1 = nn.gather %x, %0 {axis = 0} : tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: @many_parts_stay_nested
// CHECK:       nn.concat
// CHECK-NEXT:  nn.concat
func.func @many_parts_stay_nested(%x: tensor<1xf32>) -> tensor<33xf32> {
  %a = nn.concat %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
    %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x {axis = 0} : tensor<32xf32>
  %b = nn.concat %a, %x {axis = 0} : tensor<33xf32>
  return %b : tensor<33xf32>
}
