// RUN: nnopt-opt %s -p 'nn-skip-padding{check=true skip-padding=true}' --elide-constants | filecheck %s

// CHECK-LABEL: @encoder(
// CHECK: nn.define {{.*}}packed_tokens_0
// CHECK: nn.einsum {{.*}} #nn.dims<1, packed_tokens_0, 4>
// CHECK: nn.row_attention
// CHECK-NOT: nn.attention
// CHECK: return
func.func @encoder(%x: tensor<2x5x3xf32>, %mask: tensor<2x1x5xf32>) -> tensor<2x5x4xf32> {
  %0 = nn.constant dense<0.3> : tensor<3x4xf32>
  %1 = nn.einsum %x, %0 {equation = "amk,kn->amn"} : tensor<2x5x4xf32>
  %2 = nn.attention %1, %1, %1, %mask {scale = 0.5} : tensor<2x5x4xf32>
  return %2 : tensor<2x5x4xf32>
}

// A running sum reads the padding, so that is computed, and only the output gets zeros.
// CHECK-LABEL: @mixing(
// CHECK-NEXT: nn.attention
// CHECK-NEXT: nn.cumulative
// CHECK-NOT: nn.define
// CHECK: %[[Y:.*]] = nn.select
// CHECK-NEXT: return %[[Y]]
func.func @mixing(%x: tensor<2x5x3xf32>, %mask: tensor<2x1x5xf32>) -> tensor<2x5x3xf32> {
  %0 = nn.attention %x, %x, %x, %mask {scale = 0.5} : tensor<2x5x3xf32>
  %1 = nn.cumulative %0 {axis = 1} : tensor<2x5x3xf32>
  return %1 : tensor<2x5x3xf32>
}

// The queries are of another text, though it is as long, and the mask says nothing of them.
// CHECK-LABEL: @across(
// CHECK-NEXT: %[[Y:.*]] = nn.attention
// CHECK-NEXT: return %[[Y]]
func.func @across(%q: tensor<2x5x3xf32>, %x: tensor<2x5x3xf32>, %mask: tensor<2x1x5xf32>) -> tensor<2x5x3xf32> {
  %0 = nn.attention %q, %x, %x, %mask {scale = 0.5} : tensor<2x5x3xf32>
  return %0 : tensor<2x5x3xf32>
}
