// RUN: nnopt-opt %s -p 'nn-merge-layers{fast-math=true check=true}' --elide-constants | %without_constants | filecheck %s

// CHECK-LABEL: @two_products(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,ka->ma"}
// CHECK-NEXT: return
func.func @two_products(%x: tensor<?x3xf32, #nn.dims<n, 3>>) -> (tensor<?x2xf32, #nn.dims<n, 2>>) {
  %0 = nn.constant dense<[[0.375, 0.125, 0.625], [-0.125, 0.375, 0.625], [1.125, -0.125, -0.875]]> : tensor<3x3xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<?x3xf32, #nn.dims<n, 3>>
  %2 = nn.constant dense<[[0.625, 0.125], [0.875, 0.125], [-0.125, -0.875]]> : tensor<3x2xf32>
  %3 = nn.einsum %1, %2 {equation = "mk,kn->mn"} : tensor<?x2xf32, #nn.dims<n, 2>>
  return %3 : tensor<?x2xf32, #nn.dims<n, 2>>
}

// One matrix would be larger than the two.
// CHECK-LABEL: @bottleneck(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.einsum {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @bottleneck(%x: tensor<?x3xf32, #nn.dims<n, 3>>) -> (tensor<?x3xf32, #nn.dims<n, 3>>) {
  %0 = nn.constant dense<[[0.125], [0.375], [0.625]]> : tensor<3x1xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<?x1xf32, #nn.dims<n, 1>>
  %2 = nn.constant dense<[[0.875, -0.625, 0.375]]> : tensor<1x3xf32>
  %3 = nn.einsum %1, %2 {equation = "mk,kn->mn"} : tensor<?x3xf32, #nn.dims<n, 3>>
  return %3 : tensor<?x3xf32, #nn.dims<n, 3>>
}

// CHECK-LABEL: @huge_weights(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.einsum {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @huge_weights(%x: tensor<2x1xf32>) -> tensor<2x1xf32> {
  %0 = nn.constant dense<1.0e+30> : tensor<1x1xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<2x1xf32>
  %2 = nn.constant dense<1.0e+30> : tensor<1x1xf32>
  %3 = nn.einsum %1, %2 {equation = "mk,kn->mn"} : tensor<2x1xf32>
  return %3 : tensor<2x1xf32>
}

// CHECK-LABEL: @conv_then_pointwise(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [2], dilations = [1], low = [1], high = [1]}
// CHECK-NEXT: return
func.func @conv_then_pointwise(%x: tensor<1x2x7xf32>) -> tensor<1x2x4xf32> {
  %0 = nn.constant dense<[[[0.875, -0.375, -0.125], [0.875, 0.375, 0.125]], [[0.625, 0.125, 1.125], [0.625, -0.875, -0.625]]]> : tensor<2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [2], dilations = [1], low = [1], high = [1]} : tensor<1x2x4xf32>
  %2 = nn.constant dense<[[[0.125], [0.875]], [[-0.875], [0.625]]]> : tensor<2x2x1xf32>
  %3 = nn.conv %1, %2 {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x2x4xf32>
  return %3 : tensor<1x2x4xf32>
}

// The border of the middle is zeros, not sums.
// CHECK-LABEL: @padding_in_between(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1], dilations = [1], low = [0], high = [0]}
// CHECK-NEXT: nn.conv {{.*}} {strides = [1], dilations = [1], low = [1], high = [1]}
// CHECK-NEXT: return
func.func @padding_in_between(%x: tensor<1x1x7xf32>) -> tensor<1x1x6xf32> {
  %0 = nn.constant dense<[[[0.625, 0.875]], [[0.875, -0.625]], [[0.125, 0.875]], [[-0.125, -0.625]]]> : tensor<4x1x2xf32>
  %1 = nn.conv %x, %0 {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x4x6xf32>
  %2 = nn.constant dense<[[[0.125, -0.875, -0.625], [0.875, 0.625, 0.875], [0.875, 0.875, -0.375], [0.125, 0.375, -0.375]]]> : tensor<1x4x3xf32>
  %3 = nn.conv %1, %2 {strides = [1], dilations = [1], low = [1], high = [1]} : tensor<1x1x6xf32>
  return %3 : tensor<1x1x6xf32>
}

// CHECK-LABEL: @low_rank_adapter(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @low_rank_adapter(%x: tensor<?x3xf32, #nn.dims<n, 3>>) -> (tensor<?x3xf32, #nn.dims<n, 3>>) {
  %0 = nn.constant dense<[[1.125, -0.875, 0.875], [0.375, -0.375, 0.625], [-0.125, 0.875, 1.125]]> : tensor<3x3xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<?x3xf32, #nn.dims<n, 3>>
  %2 = nn.constant dense<[-0.375, 0.125, -0.625]> : tensor<3xf32>
  %3 = nn.add %1, %2 : tensor<?x3xf32, #nn.dims<n, 3>>
  %4 = nn.constant dense<[[0.625], [0.375], [0.875]]> : tensor<3x1xf32>
  %5 = nn.einsum %x, %4 {equation = "mk,kn->mn"} : tensor<?x1xf32, #nn.dims<n, 1>>
  %6 = nn.constant dense<[[0.875, 1.125, 1.125]]> : tensor<1x3xf32>
  %7 = nn.einsum %5, %6 {equation = "mk,kn->mn"} : tensor<?x3xf32, #nn.dims<n, 3>>
  %8 = nn.add %3, %7 : tensor<?x3xf32, #nn.dims<n, 3>>
  return %8 : tensor<?x3xf32, #nn.dims<n, 3>>
}

// CHECK-LABEL: @branches_and_a_shortcut(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1], dilations = [1], low = [1], high = [1]}
// CHECK-NEXT: return
func.func @branches_and_a_shortcut(%x: tensor<1x2x?xf32, #nn.dims<1, 2, n>>) -> (tensor<1x2x?xf32, #nn.dims<1, 2, n>>) {
  %0 = nn.constant dense<[[[1.125, -0.625, -0.875], [0.125, -0.125, 1.125]], [[0.875, -0.125, 0.375], [0.375, 1.125, -0.875]]]> : tensor<2x2x3xf32>
  %1 = nn.conv %x, %0 {strides = [1], dilations = [1], low = [1], high = [1]} : tensor<1x2x?xf32, #nn.dims<1, 2, n>>
  %2 = nn.constant dense<[[[0.125], [0.625]], [[0.125], [1.125]]]> : tensor<2x2x1xf32>
  %3 = nn.conv %x, %2 {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x2x?xf32, #nn.dims<1, 2, n>>
  %4 = nn.add %1, %3 : tensor<1x2x?xf32, #nn.dims<1, 2, n>>
  %5 = nn.constant dense<[[1.125], [0.875]]> : tensor<2x1xf32>
  %6 = nn.mul %x, %5 : tensor<1x2x?xf32, #nn.dims<1, 2, n>>
  %7 = nn.add %4, %6 : tensor<1x2x?xf32, #nn.dims<1, 2, n>>
  return %7 : tensor<1x2x?xf32, #nn.dims<1, 2, n>>
}

// CHECK-LABEL: @branches_after_a_residual(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1], dilations = [1], low = [1], high = [1], groups = 2}
// CHECK-NEXT: nn.add {{.*}}, %y
// CHECK-NEXT: return
func.func @branches_after_a_residual(%x: tensor<1x2x5xf32>, %y: tensor<1x2x5xf32>) -> tensor<1x2x5xf32> {
  %0 = nn.constant dense<[[[0.125]], [[0.875]]]> : tensor<2x1x1xf32>
  %1 = nn.conv %x, %0 {strides = [1], dilations = [1], low = [0], high = [0], groups = 2} : tensor<1x2x5xf32>
  %2 = nn.add %y, %1 : tensor<1x2x5xf32>
  %3 = nn.constant dense<[[[-0.875, 0.375, -0.375]], [[-0.375, 0.625, 0.625]]]> : tensor<2x1x3xf32>
  %4 = nn.conv %x, %3 {strides = [1], dilations = [1], low = [1], high = [1], groups = 2} : tensor<1x2x5xf32>
  %5 = nn.add %2, %4 : tensor<1x2x5xf32>
  return %5 : tensor<1x2x5xf32>
}

// CHECK-LABEL: @branches_that_broadcast(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @branches_that_broadcast(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %0 = nn.constant dense<[[0.875], [-0.625], [0.875]]> : tensor<3x1xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<2x1xf32>
  %2 = nn.constant dense<[[0.875, -0.375], [-0.875, 0.625], [0.875, 0.125]]> : tensor<3x2xf32>
  %3 = nn.einsum %x, %2 {equation = "mk,kn->mn"} : tensor<2x2xf32>
  %4 = nn.add %1, %3 : tensor<2x2xf32>
  return %4 : tensor<2x2xf32>
}

// CHECK-LABEL: @huge_branch(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @huge_branch(%x: tensor<2x1xf32>) -> tensor<2x1xf32> {
  %0 = nn.constant dense<3.0e+38> : tensor<1x1xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<2x1xf32>
  %2 = nn.constant dense<2.0e+38> : tensor<1x1xf32>
  %3 = nn.einsum %x, %2 {equation = "mk,kn->mn"} : tensor<2x1xf32>
  %4 = nn.add %1, %3 : tensor<2x1xf32>
  return %4 : tensor<2x1xf32>
}

// CHECK-LABEL: @one_weight_on_two_inputs(
// CHECK-NEXT: nn.sub %x, %u
// CHECK-NEXT: nn.einsum {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @one_weight_on_two_inputs(%x: tensor<2x3xf32>, %u: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %0 = nn.constant dense<[[-0.625, -0.625], [-0.125, 0.625], [-0.375, -0.875]]> : tensor<3x2xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<2x2xf32>
  %2 = nn.einsum %u, %0 {equation = "mk,kn->mn"} : tensor<2x2xf32>
  %3 = nn.sub %1, %2 : tensor<2x2xf32>
  return %3 : tensor<2x2xf32>
}

// CHECK-LABEL: @infinite_weight_on_two_inputs(
// CHECK-NEXT: nn.einsum %x
// CHECK-NEXT: nn.einsum %u
// CHECK-NEXT: nn.sub
func.func @infinite_weight_on_two_inputs(%x: tensor<2x2xf32>, %u: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = nn.constant dense<[[inf, -0.625], [-0.125, 0.625]]> : tensor<2x2xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<2x2xf32>
  %2 = nn.einsum %u, %0 {equation = "mk,kn->mn"} : tensor<2x2xf32>
  %3 = nn.sub %1, %2 : tensor<2x2xf32>
  return %3 : tensor<2x2xf32>
}

// CHECK-LABEL: @inputs_of_two_shapes(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.einsum %u, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @inputs_of_two_shapes(%x: tensor<2x3xf32>, %u: tensor<1x3xf32>) -> tensor<2x2xf32> {
  %0 = nn.constant dense<[[0.625, 0.625], [-0.625, 0.375], [-0.125, 0.125]]> : tensor<3x2xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<2x2xf32>
  %2 = nn.einsum %u, %0 {equation = "mk,kn->mn"} : tensor<1x2xf32>
  %3 = nn.add %1, %2 : tensor<2x2xf32>
  return %3 : tensor<2x2xf32>
}
