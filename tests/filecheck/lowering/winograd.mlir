// RUN: nnopt-opt %s --emit=linalg --target avx2 | filecheck %s

// Two layers with different epilogues are two kernels, which call one copy of each routine.
// CHECK: func.func private @[[IN:transform_patch_[0-9]+]](
// CHECK: func.func private @[[PRODUCT:multiply_tiles_[0-9]+]](
// CHECK: func.func private @[[OUT:transform_back_[0-9]+]](
// CHECK: func.func private @winograd_
// CHECK-NOT: func.func private @{{transform|multiply}}
// CHECK: func.func private @winograd_
// CHECK: func.call @[[IN]](
// CHECK: func.call @[[PRODUCT]](
// CHECK: func.call @[[OUT]](
// CHECK: math.tanh
func.func @main(%x: tensor<1x32x20x20xf32>) -> tensor<1x32x20x20xf32> {
  %steps = nn.iota {size = 9216} : tensor<9216xi64>
  %floats = nn.cast %steps {dtype = f32} : tensor<9216xf32>
  %noise = nn.sin %floats : tensor<9216xf32>
  %w = nn.reshape %noise {shape = [32, 32, 3, 3]} : tensor<32x32x3x3xf32>
  %0 = nn.conv %x, %w {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<1x32x20x20xf32>
  %1 = nn.relu %0 : tensor<1x32x20x20xf32>
  %2 = nn.conv %1, %w {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1]} : tensor<1x32x20x20xf32>
  %3 = nn.tanh %2 : tensor<1x32x20x20xf32>
  return %3 : tensor<1x32x20x20xf32>
}
