// RUN: nnopt-opt %s -p 'nn-hoist{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @product_of_rows(
// CHECK-NEXT: nn.einsum %x, %w {equation = "amk,kn->amn"}
// CHECK-NEXT: nn.scan %h, %{{[0-9]+}} {
// CHECK-NOT: nn.einsum
// CHECK: return
func.func @product_of_rows(%x: tensor<4x2x3xf32>, %h: tensor<2x5xf32>, %w: tensor<3x5xf32>) -> tensor<2x5xf32> {
  %0 = nn.scan %h, %x, %w {length = 4, carried = 1} ({
  ^bb0(%1: tensor<i64>, %2: tensor<2x5xf32>, %3: tensor<4x2x3xf32>, %4: tensor<3x5xf32>):
    %5 = nn.constant dense<3> : tensor<i64>
    %6 = nn.sub %5, %1 : tensor<i64>
    %7 = nn.gather %3, %6 {axis = 0} : tensor<2x3xf32>
    %8 = nn.einsum %7, %4 {equation = "mk,kn->mn"} : tensor<2x5xf32>
    %9 = nn.add %8, %2 : tensor<2x5xf32>
    %10 = nn.tanh %9 : tensor<2x5xf32>
    nn.yield %10
  }) : tensor<2x5xf32>
  return %0 : tensor<2x5xf32>
}

// CHECK-LABEL: @invariant(
// CHECK-NEXT: %[[DECAY:.*]] = nn.tanh %a
// CHECK-NEXT: nn.scan %h, %[[DECAY]] {
// CHECK-NOT: nn.tanh
// CHECK: return
func.func @invariant(%h: tensor<5xf32>, %a: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.scan %h, %a {length = 4, carried = 1} ({
  ^bb0(%step: tensor<i64>, %state: tensor<5xf32>, %rate: tensor<5xf32>):
    %1 = nn.tanh %rate : tensor<5xf32>
    %2 = nn.mul %state, %1 : tensor<5xf32>
    nn.yield %2
  }) : tensor<5xf32>
  return %0 : tensor<5xf32>
}

// CHECK-LABEL: @product_with_the_state(
// CHECK-NEXT: nn.scan
// CHECK: nn.einsum
// CHECK: return
func.func @product_with_the_state(%x: tensor<4x2x3xf32>, %h: tensor<3x3xf32>) -> tensor<4x2x3xf32> {
  %0, %1 = nn.scan %h, %x {length = 4, carried = 1} ({
  ^bb0(%2: tensor<i64>, %3: tensor<3x3xf32>, %4: tensor<4x2x3xf32>):
    %5 = nn.neg %3 : tensor<3x3xf32>
    %6 = nn.gather %4, %2 {axis = 0} : tensor<2x3xf32>
    %7 = nn.einsum %6, %3 {equation = "mk,kn->mn"} : tensor<2x3xf32>
    nn.yield %5, %7
  }) : tensor<3x3xf32>, tensor<4x2x3xf32>
  return %1 : tensor<4x2x3xf32>
}
