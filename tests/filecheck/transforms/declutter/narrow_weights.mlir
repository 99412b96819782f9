// RUN: nnopt-opt %s -p 'nn-narrow-weights{check=true weights=int4},nn-push-slice-up{check=true}' --elide-constants | filecheck %s

// CHECK-LABEL: @large(
// CHECK: nn.constant {{.*}} : tensor<512x2x32xi8>
// CHECK: nn.constant {{.*}} : tensor<512x2x1xf32>
// CHECK: nn.einsum
func.func @large(%x: tensor<3x64xf32>) -> tensor<3x512xf32> {
  %0 = nn.constant dense<0.3> : tensor<64x512xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<3x512xf32>
  return %1 : tensor<3x512xf32>
}

// CHECK-LABEL: @small(
// CHECK-NEXT: nn.constant {{.*}} : tensor<64x64xf32>
// CHECK-NEXT: nn.einsum
func.func @small(%x: tensor<3x64xf32>) -> tensor<3x64xf32> {
  %0 = nn.constant dense<0.3> : tensor<64x64xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<3x64xf32>
  return %1 : tensor<3x64xf32>
}

// A table that is narrow already stays whole, so that a product can share it.
// CHECK-LABEL: @table(
// CHECK: nn.mul
// CHECK-NEXT: nn.gather
func.func @table(%ids: tensor<3xi64>) -> tensor<3x64xf32> {
  %0 = nn.constant dense<100> : tensor<512x64xi8>
  %1 = nn.cast %0 {dtype = f32} : tensor<512x64xf32>
  %2 = nn.constant dense<0.5> : tensor<512x1xf32>
  %3 = nn.mul %1, %2 : tensor<512x64xf32>
  %4 = nn.gather %3, %ids {axis = 0} : tensor<3x64xf32>
  return %4 : tensor<3x64xf32>
}
