// RUN: nnopt-opt %s -p 'nn-lower-precision{check=true precision=int8 target=avx512-vnni}' --elide-constants | filecheck %s
// RUN: nnopt-opt %s -p 'nn-lower-precision{check=true precision=int8 target=neon-dot}' --elide-constants | filecheck %s --check-prefix=SIGNED
// RUN: nnopt-opt %s -p 'nn-lower-precision{check=true precision=int8 target=neon}' --elide-constants | filecheck %s --check-prefix=FLOAT
// RUN: nnopt-opt %s -p 'nn-lower-precision{check=true target=avx512-vnni}' --elide-constants | filecheck %s --check-prefix=FLOAT

// SIGNED: nn.cast {{.*}} : tensor<3x256xi8>
// FLOAT: @shared(
// FLOAT-NOT: widen

// Two layers share the codes of their input.
// CHECK-LABEL: @shared(
// CHECK: nn.reduce_max {{.*}} {over = [1]} : tensor<3x1xf32>
// CHECK: %[[CODES:.*]] = nn.cast {{.*}} : tensor<3x256xui8>
// CHECK: nn.einsum %[[CODES]], {{.*}} widen = true} : tensor<3x128xi32>
// CHECK-NOT: nn.reduce_max
// CHECK: nn.einsum %[[CODES]], {{.*}} widen = true} : tensor<3x192xi32>
func.func @shared(%x: tensor<3x256xf32>) -> (tensor<3x128xf32>, tensor<3x192xf32>) {
  %0 = nn.constant dense<0.3> : tensor<256x128xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<3x128xf32>
  %2 = nn.constant dense<0.7> : tensor<192x256xf32>
  %3 = nn.einsum %x, %2 {equation = "mk,nk->mn"} : tensor<3x192xf32>
  return %1, %3 : tensor<3x128xf32>, tensor<3x192xf32>
}

// CHECK-LABEL: @hand_written(
// CHECK-NEXT: nn.constant {{.*}} : tensor<256x128xf32>
// CHECK-NEXT: nn.einsum %x
func.func @hand_written(%x: tensor<3x256xf32>) -> tensor<3x128xf32> {
  %0 = nn.constant dense<1.0> : tensor<256x128xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<3x128xf32>
  return %1 : tensor<3x128xf32>
}

// CHECK-LABEL: @sensitive(
// CHECK-NEXT: nn.constant {{.*}} : tensor<256x128xf32>
// CHECK-NEXT: nn.einsum %x
func.func @sensitive(%x: tensor<3x256xf32>) -> tensor<3x128xf32> {
  %0 = nn.constant dense<0.3> : tensor<256x128xf32>
  %1 = nn.einsum %x, %0 {equation = "mk,kn->mn"} : tensor<3x128xf32>
  %2 = nn.floor %1 : tensor<3x128xf32>
  return %2 : tensor<3x128xf32>
}

// Codes of 4 bits can be multiplied as bytes, and those of 8 cannot.
// CHECK-LABEL: @codes(
// CHECK: nn.narrow_matmul {{.*}} {bits = 4, block = 32, coarse = true}
// CHECK: nn.narrow_matmul {{.*}} {bits = 8, block = 32}
func.func @codes(%x: tensor<3x32xf32>) -> (tensor<3x64xf32>, tensor<3x64xf32>) {
  %scale = nn.constant dense<0.3> : tensor<f32>
  %zero = nn.constant dense<8.0> : tensor<f32>
  %0 = nn.constant dense<305419896> : tensor<64x4xi32>
  %1 = nn.narrow_matmul %x, %0, %scale, %zero {bits = 4, block = 32} : tensor<3x64xf32>
  %2 = nn.constant dense<305419896> : tensor<64x8xi32>
  %3 = nn.narrow_matmul %x, %2, %scale, %zero {bits = 8, block = 32} : tensor<3x64xf32>
  return %1, %3 : tensor<3x64xf32>, tensor<3x64xf32>
}
