// RUN: nnopt-opt %s -p 'nn-simplify{check=true}' --elide-constants | %without_constants | filecheck %s

// CHECK-LABEL: @split_and_joined(
// CHECK-NEXT: return %x
func.func @split_and_joined(%x: tensor<2x5xf32>) -> tensor<2x5xf32> {
  %0 = nn.slice %x {axis = 1, start = 0, size = 2} : tensor<2x2xf32>
  %1 = nn.slice %x {axis = 1, start = 2, size = 1} : tensor<2x1xf32>
  %2 = nn.slice %x {axis = 1, start = 3, size = 2} : tensor<2x2xf32>
  %3 = nn.concat %0, %1, %2 {axis = 1} : tensor<2x5xf32>
  return %3 : tensor<2x5xf32>
}

// CHECK-LABEL: @joined_with_a_gap(
// CHECK-NEXT: nn.slice %x {axis = 1, start = 0, size = 2}
// CHECK-NEXT: nn.slice %x {axis = 1, start = 3, size = 2}
// CHECK-NEXT: nn.concat {{.*}} {axis = 1}
// CHECK-NEXT: return
func.func @joined_with_a_gap(%x: tensor<2x5xf32>) -> tensor<2x4xf32> {
  %0 = nn.slice %x {axis = 1, start = 0, size = 2} : tensor<2x2xf32>
  %1 = nn.slice %x {axis = 1, start = 3, size = 2} : tensor<2x2xf32>
  %2 = nn.concat %0, %1 {axis = 1} : tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}

// CHECK-LABEL: @gather_of_a_gather(
// CHECK-NEXT: nn.gather {{.*}} {axis = 0}
// CHECK-NEXT: nn.gather %x, {{.*}} {axis = 1}
// CHECK-NEXT: return
func.func @gather_of_a_gather(%x: tensor<2x5xf32>) -> tensor<2x2xf32> {
  %0 = nn.constant dense<[3, 0, 2]> : tensor<3xi64>
  %1 = nn.gather %x, %0 {axis = 1} : tensor<2x3xf32>
  %2 = nn.constant dense<[2, 0]> : tensor<2xi64>
  %3 = nn.gather %1, %2 {axis = 1} : tensor<2x2xf32>
  return %3 : tensor<2x2xf32>
}

// CHECK-LABEL: @gathers_on_two_axes(
// CHECK-NEXT: nn.gather %x, {{.*}} {axis = 1}
// CHECK-NEXT: nn.gather {{.*}} {axis = 0}
// CHECK-NEXT: return
func.func @gathers_on_two_axes(%x: tensor<2x5xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[3, 0, 2]> : tensor<3xi64>
  %1 = nn.gather %x, %0 {axis = 1} : tensor<2x3xf32>
  %2 = nn.constant dense<[1, 0]> : tensor<2xi64>
  %3 = nn.gather %1, %2 {axis = 0} : tensor<2x3xf32>
  return %3 : tensor<2x3xf32>
}

// CHECK-LABEL: @gather_of_a_slice(
// CHECK-NEXT: nn.gather %x, {{.*}} {axis = 0}
// CHECK-NEXT: return
func.func @gather_of_a_slice(%x: tensor<5xf32>) -> tensor<2xf32> {
  %0 = nn.slice %x {axis = 0, start = 4, size = 3, step = -2} : tensor<3xf32>
  %1 = nn.constant dense<[-1, 0]> : tensor<2xi64>
  %2 = nn.gather %0, %1 {axis = 0} : tensor<2xf32>
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: @gather_of_an_open_slice(
// CHECK-NEXT: nn.slice %x {axis = 0, start = 1, size = n - 1}
// CHECK-NEXT: nn.gather {{.*}} {axis = 0}
// CHECK-NEXT: return
func.func @gather_of_an_open_slice(%x: tensor<?xf32, #nn.dims<n>>) -> tensor<2xf32> {
  %0 = nn.slice %x {axis = 0, start = 1, size = n - 1} : tensor<?xf32, #nn.dims<n - 1>>
  %1 = nn.constant dense<[-1, 0]> : tensor<2xi64>
  %2 = nn.gather %0, %1 {axis = 0} : tensor<2xf32>
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: @padding_before_a_pool(
// CHECK-NEXT: nn.sum_pool %x {strides = [1], dilations = [1], low = [1], high = [2], window = [3]}
// CHECK-NEXT: return
func.func @padding_before_a_pool(%x: tensor<5xf32>) -> tensor<6xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [1], high = [2]} : tensor<8xf32>
  %2 = nn.sum_pool %1 {strides = [1], dilations = [1], low = [0], high = [0], window = [3]} : tensor<6xf32>
  return %2 : tensor<6xf32>
}

// CHECK-LABEL: @padding_that_counts(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [1], high = [2]}
// CHECK-NEXT: nn.max_pool {{.*}} {strides = [1], dilations = [1], low = [0], high = [0], window = [3]}
// CHECK-NEXT: return
func.func @padding_that_counts(%x: tensor<5xf32>) -> tensor<6xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [1], high = [2]} : tensor<8xf32>
  %2 = nn.max_pool %1 {strides = [1], dilations = [1], low = [0], high = [0], window = [3]} : tensor<6xf32>
  return %2 : tensor<6xf32>
}

// CHECK-LABEL: @nothing_but_padding(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [1], high = [2]}
// CHECK-NEXT: nn.sum_pool {{.*}} {strides = [1], dilations = [1], low = [0], high = [0], window = [2]}
// CHECK-NEXT: return
func.func @nothing_but_padding(%x: tensor<0xf32>) -> tensor<2xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [1], high = [2]} : tensor<3xf32>
  %2 = nn.sum_pool %1 {strides = [1], dilations = [1], low = [0], high = [0], window = [2]} : tensor<2xf32>
  return %2 : tensor<2xf32>
}
