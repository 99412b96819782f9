// RUN: nnopt-opt %s -p 'nn-fuse-affine{check=true weights=int8}' --elide-constants | %without_constants | filecheck %s

// CHECK-LABEL: @before_weights_to_be_narrowed(
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: nn.einsum {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @before_weights_to_be_narrowed(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %0 = nn.constant dense<[0.625, -0.625, -0.375]> : tensor<3xf32>
  %1 = nn.mul %x, %0 : tensor<2x3xf32>
  %2 = nn.constant dense<[[1.16, -0.17], [0.15, -0.41], [-0.67, -0.17]]> : tensor<3x2xf32>
  %3 = nn.einsum %1, %2 {equation = "mk,kn->mn"} : tensor<2x2xf32>
  return %3 : tensor<2x2xf32>
}
