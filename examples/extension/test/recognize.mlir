// RUN: %acme-opt %s -p 'acme-recognize{check=true}' | filecheck %s
// RUN: %acme-opt %s -p acme-recognize --why-not recognize_swish 2>&1 | filecheck %s --check-prefix=WHY

// CHECK-LABEL: @spelt_out(
// CHECK-NEXT: nn.swish %x {beta = 1.5}
// CHECK-NEXT: return
func.func @spelt_out(%x: tensor<4xf32>) -> tensor<4xf32> {
  %beta = nn.constant dense<1.5> : tensor<f32>
  %scaled = nn.mul %x, %beta : tensor<4xf32>
  %gate = nn.sigmoid %scaled : tensor<4xf32>
  %y = nn.mul %gate, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @steep(
// CHECK-NOT: nn.swish
// WHY: recognize.mlir:22:3: remark: recognize_swish did not fire on nn.mul at %step: the guard is_moderate said no
func.func @steep(%x: tensor<4xf32>) -> tensor<4xf32> {
  %beta = nn.constant dense<500.0> : tensor<f32>
  %scaled = nn.mul %x, %beta : tensor<4xf32>
  %gate = nn.sigmoid %scaled : tensor<4xf32>
  %step = nn.mul %gate, %x : tensor<4xf32>
  return %step : tensor<4xf32>
}
