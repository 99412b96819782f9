// RUN: nnopt-opt %s -p 'nn-codegen{target=avx2 check=true}' | filecheck %s

// CHECK-LABEL: @convolution_with_an_epilogue(
// CHECK: nn.conv {{.*}} channels_last = true, winograd =
// CHECK-NOT: nn.yield
// CHECK: nn.relu
func.func @convolution_with_an_epilogue(%x: tensor<1x64x28x28xf32>) -> tensor<1x64x28x28xf32> {
  %w = nn.constant dense<0.25> : tensor<64x64x3x3xf32>
  %0 = nn.conv %x, %w {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<1x64x28x28xf32>
  %1 = nn.relu %0 : tensor<1x64x28x28xf32>
  return %1 : tensor<1x64x28x28xf32>
}
