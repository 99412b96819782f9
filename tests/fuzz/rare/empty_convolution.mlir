// A convolution has no elements, and an open size beside the empty one.
builtin.module {
  func.func @main(%x0: tensor<4x3x2x0xf32> {nn.name = "x0"}, %x1: tensor<?xf32, #nn.dims<n>> {nn.name = "x1"}) -> (tensor<31x1x0x1x0xf64> {nn.name = "y0"}) {
    %0 = nn.concat %x0 {axis = 0} : tensor<4x3x2x0xf32>
    %1 = nn.slice %0 {axis = 1, start = 2, size = 1} : tensor<4x1x2x0xf32>
    %2 = nn.reduce_mean %1 {over = [3]} : tensor<4x1x2x1xf32>
    %3 = nn.sub %1, %2 : tensor<4x1x2x0xf32>
    %4 = nn.constant dense<2.0> : tensor<f32>
    %5 = nn.pow %3, %4 : tensor<4x1x2x0xf32>
    %6 = nn.reduce_mean %5 {over = [3]} : tensor<4x1x2x1xf32>
    %7 = nn.constant dense<0.0009765625> : tensor<f32>
    %8 = nn.add %6, %7 : tensor<4x1x2x1xf32>
    %9 = nn.sqrt %8 : tensor<4x1x2x1xf32>
    %10 = nn.div %3, %9 : tensor<4x1x2x0xf32>
    %11 = nn.broadcast %10 {shape = [31, 4, n, 2, 0]} : tensor<31x4x?x2x0xf32, #nn.dims<31, 4, n, 2, 0>>
    %12 = nn.constant dense<[[[[[1.0443336]]], [[[-0.036656477]]], [[[4.4554863]]], [[[0.5268288]]]]]> : tensor<1x4x1x1x1xf32>
    %13 = nn.conv %11, %12 {strides = [2, 2, 2], dilations = [1, 1, 1], low = [0, 0, 0], high = [0, 0, 0]} : tensor<31x1x?x1x0xf32, #nn.dims<31, 1, floordiv(n + 1, 2), 1, 0>>
    %14 = nn.slice %13 {axis = 2, start = 0, size = 0} : tensor<31x1x0x1x0xf32>
    %15 = nn.cast %14 {dtype = f64} : tensor<31x1x0x1x0xf64>
    func.return %15 : tensor<31x1x0x1x0xf64>
  }
}
