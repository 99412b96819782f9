// RUN: nnopt-opt %s -p 'nn-declutter{steps=1 disabled-rules=drop_zero,use_square check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @one_patch(
// CHECK-NEXT: nn.mul %x, %x
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.pow
// CHECK-NEXT: return
func.func @one_patch(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = nn.mul %x, %x : tensor<3xf32>
  %1 = nn.constant dense<0.0> : tensor<f32>
  %2 = nn.add %0, %1 : tensor<3xf32>
  %3 = nn.constant dense<1.0> : tensor<f32>
  %4 = nn.mul %2, %3 : tensor<3xf32>
  %5 = nn.constant dense<1.0> : tensor<3xf32>
  %6 = nn.pow %4, %5 : tensor<3xf32>
  return %6 : tensor<3xf32>
}
