// RUN: nnopt-opt %s -p 'nn-fold-constants{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @known_condition(
// CHECK-NEXT: nn.exp %x
// CHECK-NEXT: nn.mul {{.*}}, %x
// CHECK-NEXT: return
func.func @known_condition(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<false> : tensor<i1>
  %1 = nn.if %0, %x ({
  ^bb0(%2: tensor<2x3xf32>):
    %3 = nn.tanh %2 : tensor<2x3xf32>
    nn.yield %3
  }, {
  ^bb0(%4: tensor<2x3xf32>):
    %5 = nn.exp %4 : tensor<2x3xf32>
    %6 = nn.mul %5, %4 : tensor<2x3xf32>
    nn.yield %6
  }) : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}
