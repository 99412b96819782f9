// RUN: nnopt-opt %s -p 'nn-push-split-down{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @fork_moves_down(
// CHECK-NEXT: nn.tanh %x
// CHECK-NEXT: nn.exp
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @fork_moves_down(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.tanh %x : tensor<2x3xf32>
  %1 = nn.exp %0 : tensor<2x3xf32>
  %2 = nn.tanh %x : tensor<2x3xf32>
  %3 = nn.exp %2 : tensor<2x3xf32>
  %4 = nn.div %1, %3 : tensor<2x3xf32>
  return %4 : tensor<2x3xf32>
}

// CHECK-LABEL: @commuted_operands(
// CHECK-NEXT: nn.add %x, %y
// CHECK-NEXT: nn.sub %x, %y
// CHECK-NEXT: nn.sub %y, %x
// CHECK-NEXT: return
func.func @commuted_operands(%x: tensor<3xf32>, %y: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) {
  %0 = nn.add %x, %y : tensor<3xf32>
  %1 = nn.add %y, %x : tensor<3xf32>
  %2 = nn.sub %x, %y : tensor<3xf32>
  %3 = nn.sub %y, %x : tensor<3xf32>
  return %0, %1, %2, %3 : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @parameters_differ(
// CHECK-NEXT: nn.softmax %x {over = [0]}
// CHECK-NEXT: nn.softmax %x {over = [1]}
// CHECK-NEXT: nn.layer_norm %x {over = [1], epsilon = 0.1}
// CHECK-NEXT: nn.layer_norm %x {over = [1], epsilon = 0.2}
// CHECK-NEXT: return
func.func @parameters_differ(%x: tensor<3x3xf32>) -> (tensor<3x3xf32>, tensor<3x3xf32>, tensor<3x3xf32>, tensor<3x3xf32>) {
  %0 = nn.softmax %x {over = [0]} : tensor<3x3xf32>
  %1 = nn.softmax %x {over = [1]} : tensor<3x3xf32>
  %2 = nn.layer_norm %x {over = [1], epsilon = 0.1} : tensor<3x3xf32>
  %3 = nn.layer_norm %x {over = [1], epsilon = 0.2} : tensor<3x3xf32>
  return %0, %1, %2, %3 : tensor<3x3xf32>, tensor<3x3xf32>, tensor<3x3xf32>, tensor<3x3xf32>
}

// CHECK-LABEL: @regions(
// CHECK-NEXT: nn.if %c, %x ({
// CHECK-NEXT: ^bb
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: nn.yield
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb
// CHECK-NEXT: nn.exp
// CHECK-NEXT: nn.yield
// CHECK-NEXT: })
// CHECK-NEXT: nn.if %c, %x ({
// CHECK-NEXT: ^bb
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: nn.yield
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb
// CHECK-NEXT: nn.sin
// CHECK-NEXT: nn.yield
// CHECK-NEXT: })
// CHECK-NEXT: return
func.func @regions(%c: tensor<i1>, %x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %0 = nn.if %c, %x ({
  ^bb0(%1: tensor<2xf32>):
    %2 = nn.tanh %1 : tensor<2xf32>
    nn.yield %2
  }, {
  ^bb0(%3: tensor<2xf32>):
    %4 = nn.exp %3 : tensor<2xf32>
    nn.yield %4
  }) : tensor<2xf32>
  %1 = nn.if %c, %x ({
  ^bb0(%2: tensor<2xf32>):
    %3 = nn.tanh %2 : tensor<2xf32>
    nn.yield %3
  }, {
  ^bb0(%4: tensor<2xf32>):
    %5 = nn.exp %4 : tensor<2xf32>
    nn.yield %5
  }) : tensor<2xf32>
  %2 = nn.if %c, %x ({
  ^bb0(%3: tensor<2xf32>):
    %4 = nn.tanh %3 : tensor<2xf32>
    nn.yield %4
  }, {
  ^bb0(%5: tensor<2xf32>):
    %6 = nn.sin %5 : tensor<2xf32>
    nn.yield %6
  }) : tensor<2xf32>
  return %0, %1, %2 : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: @opaque_ops_may_be_random(
// CHECK-NEXT: nn.opaque %x {kind = "RandomUniformLike", payload = "", types = [tensor<2xf32>]}
// CHECK-NEXT: nn.opaque %x {kind = "RandomUniformLike", payload = "", types = [tensor<2xf32>]}
// CHECK-NEXT: return
func.func @opaque_ops_may_be_random(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = nn.opaque %x {kind = "RandomUniformLike", payload = "", types = [tensor<2xf32>]} : tensor<2xf32>
  %1 = nn.opaque %x {kind = "RandomUniformLike", payload = "", types = [tensor<2xf32>]} : tensor<2xf32>
  return %0, %1 : tensor<2xf32>, tensor<2xf32>
}
