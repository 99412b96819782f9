// RUN: nnopt-opt %s -p 'nn-recognize{fuse-layernorm=false check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @layer_norm(
// CHECK-NEXT: nn.reduce_mean %x {over = [1]}
// CHECK-NEXT: nn.sub %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.reduce_mean {{.*}} {over = [1]}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.sqrt
// CHECK-NEXT: nn.div
// CHECK-NEXT: return
func.func @layer_norm(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.reduce_mean %x {over = [1]} : tensor<3x1xf32>
  %1 = nn.sub %x, %0 : tensor<3x5xf32>
  %2 = nn.mul %1, %1 : tensor<3x5xf32>
  %3 = nn.reduce_mean %2 {over = [1]} : tensor<3x1xf32>
  %4 = nn.constant dense<1.0e-05> : tensor<f32>
  %5 = nn.add %3, %4 : tensor<3x1xf32>
  %6 = nn.sqrt %5 : tensor<3x1xf32>
  %7 = nn.div %1, %6 : tensor<3x5xf32>
  return %7 : tensor<3x5xf32>
}

// CHECK-LABEL: @rms_norm(
// CHECK-NEXT: nn.rms_norm %x {over = [1], epsilon = 9.9999{{[0-9]*}}e-07}
// CHECK-NEXT: return
func.func @rms_norm(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.mul %x, %x : tensor<3x5xf32>
  %1 = nn.reduce_mean %0 {over = [1]} : tensor<3x1xf32>
  %2 = nn.constant dense<1.0e-06> : tensor<f32>
  %3 = nn.add %1, %2 : tensor<3x1xf32>
  %4 = nn.sqrt %3 : tensor<3x1xf32>
  %5 = nn.div %x, %4 : tensor<3x5xf32>
  return %5 : tensor<3x5xf32>
}
