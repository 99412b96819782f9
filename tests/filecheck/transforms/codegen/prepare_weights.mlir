// RUN: nnopt-opt %s -p 'nn-fold-constants{check=true},nn-prepare-weights{check=true}' --elide-constants | filecheck %s
// RUN: nnopt-opt %s -p 'nn-prepare-weights{check=true exact-activations=true}' --elide-constants | filecheck %s --check-prefix=EXACT

// CHECK-LABEL: @blocks(
// CHECK: nn.constant {{.*}} : tensor<512x8xi32>
// CHECK-NOT: nn.mul
// CHECK: nn.narrow_matmul {{.*}} {bits = 4, block = 64, coarse = true}
// EXACT-LABEL: @blocks(
// EXACT: nn.narrow_matmul {{.*}} {bits = 4, block = 64} :
func.func @blocks(%x: tensor<3x64xf32>) -> tensor<3x512xf32> {
  %0 = nn.constant dense<-7> : tensor<64x512xi8>
  %1 = nn.cast %0 {dtype = f32} : tensor<64x512xf32>
  %2 = nn.constant dense<0.5> : tensor<512xf32>
  %3 = nn.mul %1, %2 : tensor<64x512xf32>
  %4 = nn.einsum %x, %3 {equation = "mk,kn->mn", coarse = true} : tensor<3x512xf32>
  return %4 : tensor<3x512xf32>
}

// CHECK-LABEL: @table(
// CHECK: nn.narrow_gather {{.*}} {bits = 8, block = 64}
func.func @table(%ids: tensor<3xi64>) -> tensor<3x64xf32> {
  %0 = nn.constant dense<100> : tensor<512x64xi8>
  %1 = nn.cast %0 {dtype = f32} : tensor<512x64xf32>
  %2 = nn.constant dense<0.5> : tensor<512x1xf32>
  %3 = nn.mul %1, %2 : tensor<512x64xf32>
  %4 = nn.gather %3, %ids {axis = 0} : tensor<3x64xf32>
  return %4 : tensor<3x64xf32>
}

// The scale varies along the sum, so these are no blocks.
// CHECK-LABEL: @other_weights(
// CHECK-NEXT: nn.constant {{.*}} : tensor<64x512xf32>
// CHECK-NEXT: nn.einsum
func.func @other_weights(%x: tensor<3x64xf32>) -> tensor<3x512xf32> {
  %0 = nn.constant dense<-7> : tensor<64x512xi8>
  %1 = nn.cast %0 {dtype = f32} : tensor<64x512xf32>
  %2 = nn.constant dense<0.5> : tensor<64x1xf32>
  %3 = nn.mul %1, %2 : tensor<64x512xf32>
  %4 = nn.einsum %x, %3 {equation = "mk,kn->mn"} : tensor<3x512xf32>
  return %4 : tensor<3x512xf32>
}

// CHECK-LABEL: @tied_halves(
// CHECK: nn.narrow_gather {{.*}} {bits = 16, block = 512}
// CHECK: nn.narrow_matmul {{.*}} {bits = 16, block = 512}
func.func @tied_halves(%ids: tensor<3xi64>) -> tensor<3x4096xf16> {
  %0 = nn.constant dense<0.125> : tensor<4096x512xf16>
  %1 = nn.gather %0, %ids {axis = 0} : tensor<3x512xf16>
  %2 = nn.einsum %1, %0 {equation = "mk,nk->mn"} : tensor<3x4096xf16>
  return %2 : tensor<3x4096xf16>
}

// CHECK-LABEL: @experts(
// CHECK-NOT: nn.mul
// CHECK: nn.narrow_experts {{.*}} {bits = 4, block = {{[0-9]+}}, experts = 2}
func.func @experts(%x: tensor<3x1x128xf32>) -> tensor<3x1x256xf32> {
  %0 = nn.constant dense<-7> : tensor<2x256x128xi8>
  %1 = nn.cast %0 {dtype = f32} : tensor<2x256x128xf32>
  %2 = nn.constant dense<0.5> : tensor<2x256x1xf32>
  %3 = nn.mul %1, %2 : tensor<2x256x128xf32>
  %chosen = nn.constant dense<[[1], [0], [1]]> : tensor<3x1xi64>
  %4 = nn.expert_matmul %x, %chosen, %3 : tensor<3x1x256xf32>
  return %4 : tensor<3x1x256xf32>
}
