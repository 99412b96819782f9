// RUN: nnopt-opt %s -p 'nn-fold-weights{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @widened_weights(
// CHECK-NEXT: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"}
// CHECK-NEXT: return
func.func @widened_weights(%x: tensor<1x1100xf32>) -> tensor<1x1000xf32> {
  %0 = nn.constant dense<3> : tensor<1100x1000xi8>
  %1 = nn.cast %0 {dtype = f32} : tensor<1100x1000xf32>
  %2 = nn.constant dense<0.25> : tensor<f32>
  %3 = nn.mul %1, %2 : tensor<1100x1000xf32>
  %4 = nn.einsum %x, %3 {equation = "mk,kn->mn"} : tensor<1x1000xf32>
  return %4 : tensor<1x1000xf32>
}

// CHECK-LABEL: @not_weights(
// CHECK-NEXT: nn.cast {{.*}} {dtype = f32}
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: return
func.func @not_weights(%x: tensor<1100x1000xf32>) -> tensor<1100x1000xf32> {
  %0 = nn.constant dense<3> : tensor<1100x1000xi8>
  %1 = nn.cast %0 {dtype = f32} : tensor<1100x1000xf32>
  %2 = nn.mul %x, %1 : tensor<1100x1000xf32>
  return %2 : tensor<1100x1000xf32>
}
