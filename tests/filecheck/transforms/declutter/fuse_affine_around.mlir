// RUN: nnopt-opt %s -p 'nn-fuse-affine{check=true}' --elide-constants | %without_constants | filecheck %s

// CHECK-LABEL: @after_a_transposed_conv(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1], dilations = [1], low = [0], high = [0]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [1, 2, 2, n]}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [0, 1, 3, 2]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [1, 2, 2 * n]}
// CHECK-NEXT: nn.slice {{.*}} {axis = 2, start = 1, size = 2 * n - 1}
// CHECK-NEXT: return
func.func @after_a_transposed_conv(%x: tensor<1x2x?xf32, #nn.dims<1, 2, n>>) -> (tensor<1x2x?xf32, #nn.dims<1, 2, 2 * n - 1>>) {
  %0 = nn.constant dense<[[[0.15], [0.15]], [[0.66], [1.16]], [[-0.92], [-0.67]], [[0.91], [1.16]]]> : tensor<4x2x1xf32>
  %1 = nn.conv %x, %0 {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x4x?xf32, #nn.dims<1, 4, n>>
  %2 = nn.reshape %1 {shape = [1, 2, 2, n]} : tensor<1x2x2x?xf32, #nn.dims<1, 2, 2, n>>
  %3 = nn.transpose %2 {perm = [0, 1, 3, 2]} : tensor<1x2x?x2xf32, #nn.dims<1, 2, n, 2>>
  %4 = nn.reshape %3 {shape = [1, 2, 2 * n]} : tensor<1x2x?xf32, #nn.dims<1, 2, 2 * n>>
  %5 = nn.slice %4 {axis = 2, start = 1, size = 2 * n - 1} : tensor<1x2x?xf32, #nn.dims<1, 2, 2 * n - 1>>
  %6 = nn.constant dense<-0.375> : tensor<2x1xf32>
  %7 = nn.mul %5, %6 : tensor<1x2x?xf32, #nn.dims<1, 2, 2 * n - 1>>
  return %7 : tensor<1x2x?xf32, #nn.dims<1, 2, 2 * n - 1>>
}

// CHECK-LABEL: @bias_after_views(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [1], dilations = [1], low = [0], high = [0]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [1, 2, 2, 3]}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [0, 1, 3, 2]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [1, 2, 6]}
// CHECK-NEXT: nn.slice {{.*}} {axis = 2, start = 1, size = 5}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @bias_after_views(%x: tensor<1x2x3xf32>) -> tensor<1x2x5xf32> {
  %0 = nn.constant dense<[[[0.91], [-0.17]], [[-0.41], [0.91]], [[-0.41], [-0.17]], [[0.41], [0.15]]]> : tensor<4x2x1xf32>
  %1 = nn.conv %x, %0 {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x4x3xf32>
  %2 = nn.reshape %1 {shape = [1, 2, 2, 3]} : tensor<1x2x2x3xf32>
  %3 = nn.transpose %2 {perm = [0, 1, 3, 2]} : tensor<1x2x3x2xf32>
  %4 = nn.reshape %3 {shape = [1, 2, 6]} : tensor<1x2x6xf32>
  %5 = nn.slice %4 {axis = 2, start = 1, size = 5} : tensor<1x2x5xf32>
  %6 = nn.constant dense<-0.875> : tensor<2x1xf32>
  %7 = nn.add %5, %6 : tensor<1x2x5xf32>
  return %7 : tensor<1x2x5xf32>
}

// CHECK-LABEL: @before_a_product(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @before_a_product(%x: tensor<?x3xf32, #nn.dims<n, 3>>) -> (tensor<?x2xf32, #nn.dims<n, 2>>) {
  %0 = nn.constant dense<[0.875, 0.625, 0.875]> : tensor<3xf32>
  %1 = nn.mul %x, %0 : tensor<?x3xf32, #nn.dims<n, 3>>
  %2 = nn.constant dense<[0.125, 0.875, -0.375]> : tensor<3xf32>
  %3 = nn.add %1, %2 : tensor<?x3xf32, #nn.dims<n, 3>>
  %4 = nn.constant dense<[[0.15, 0.91], [-0.67, -0.41], [-0.67, 0.15]]> : tensor<3x2xf32>
  %5 = nn.einsum %3, %4 {equation = "mk,kn->mn"} : tensor<?x2xf32, #nn.dims<n, 2>>
  return %5 : tensor<?x2xf32, #nn.dims<n, 2>>
}

// CHECK-LABEL: @before_flattening(
// CHECK-NEXT: nn.reshape %x {shape = [n, 4]}
// CHECK-NEXT: nn.einsum {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @before_flattening(%x: tensor<?x2x2xf32, #nn.dims<n, 2, 2>>) -> (tensor<?x2xf32, #nn.dims<n, 2>>) {
  %0 = nn.constant dense<[[1.125], [-0.625]]> : tensor<2x1xf32>
  %1 = nn.mul %x, %0 : tensor<?x2x2xf32, #nn.dims<n, 2, 2>>
  %2 = nn.reshape %1 {shape = [n, 4]} : tensor<?x4xf32, #nn.dims<n, 4>>
  %3 = nn.constant dense<[[-0.17, -0.17], [1.16, -0.67], [0.15, -0.41], [-0.92, 0.66]]> : tensor<4x2xf32>
  %4 = nn.einsum %2, %3 {equation = "mk,kn->mn"} : tensor<?x2xf32, #nn.dims<n, 2>>
  return %4 : tensor<?x2xf32, #nn.dims<n, 2>>
}

// CHECK-LABEL: @negated_product(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @negated_product(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %0 = nn.constant dense<[[-0.92, -0.41], [0.15, 0.15], [-0.67, 1.16]]> : tensor<3x2xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<2x2xf32>
  %2 = nn.neg %1 : tensor<2x2xf32>
  return %2 : tensor<2x2xf32>
}

// The data would be summed before it cancels.
// CHECK-LABEL: @large_bias(
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.einsum {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @large_bias(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %0 = nn.constant dense<101325.0> : tensor<f32>
  %1 = nn.sub %x, %0 : tensor<2x3xf32>
  %2 = nn.constant dense<[[0.66, 1.16], [-0.92, 0.66], [-0.41, 0.15]]> : tensor<3x2xf32>
  %3 = nn.einsum %1, %2 {equation = "mk,kn->mn"} : tensor<2x2xf32>
  return %3 : tensor<2x2xf32>
}

// CHECK-LABEL: @summed_alone(
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.einsum {{.*}} {equation = "mk,n->mn"}
// CHECK-NEXT: return
func.func @summed_alone(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.add %x, %0 : tensor<2x3xf32>
  %2 = nn.constant dense<[1.16, -0.41]> : tensor<2xf32>
  %3 = nn.einsum %1, %2 {equation = "mk,n->mn"} : tensor<2x2xf32>
  return %3 : tensor<2x2xf32>
}

// The difference is exact however near the mean the data lies. Only the scale goes into the weights.
// CHECK-LABEL: @centred_data(
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.einsum
// CHECK-NEXT: nn.sub %y,
// CHECK-NEXT: nn.conv
// CHECK-NEXT: return
func.func @centred_data(%x: tensor<2x3xf32>, %y: tensor<1x1x4xf32>) -> (tensor<2x2xf32>, tensor<1x1x3xf32>) {
  %mean = nn.constant dense<1.7> : tensor<f32>
  %0 = nn.sub %x, %mean : tensor<2x3xf32>
  %1 = nn.constant dense<0.02> : tensor<f32>
  %2 = nn.div %0, %1 : tensor<2x3xf32>
  %3 = nn.constant dense<[[0.66, 1.16], [-0.92, 0.66], [-0.41, 0.15]]> : tensor<3x2xf32>
  %4 = nn.einsum %2, %3 {equation = "mk,kn->mn"} : tensor<2x2xf32>
  %5 = nn.sub %y, %mean : tensor<1x1x4xf32>
  %6 = nn.constant dense<[[[0.3, -1.1]]]> : tensor<1x1x2xf32>
  %7 = nn.conv %5, %6 {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x1x3xf32>
  return %4, %7 : tensor<2x2xf32>, tensor<1x1x3xf32>
}

// CHECK-LABEL: @around_a_difference(
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: nn.conv
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @around_a_difference(%x: tensor<1x1x4xf32>) -> tensor<1x1x3xf32> {
  %0 = nn.constant dense<3.0> : tensor<f32>
  %1 = nn.div %x, %0 : tensor<1x1x4xf32>
  %2 = nn.constant dense<[[[-1.0, 1.0]]]> : tensor<1x1x2xf32>
  %3 = nn.conv %1, %2 {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x1x3xf32>
  %4 = nn.mul %3, %0 : tensor<1x1x3xf32>
  return %4 : tensor<1x1x3xf32>
}
