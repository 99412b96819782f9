// Most terms of the mean are the square of one padding value, so their rounding errors all have one sign.
builtin.module {
  func.func @main(%x0: tensor<6x2x2x2xf32> {nn.name = "x0"}, %x1: tensor<f32> {nn.name = "x1"}, %x2: tensor<?xf32, #nn.dims<n>> {nn.name = "x2"}) -> (tensor<9x?x5x2xf32, #nn.dims<9, 2 * n + 2, 5, 2>> {nn.name = "y0"}) {
    %0 = nn.pad %x0, %x1 {low = [1, n, 2, 0], high = [2, n, 1, 0]} : tensor<9x?x5x2xf32, #nn.dims<9, 2 * n + 2, 5, 2>>
    %1 = nn.constant dense<2.0> : tensor<f32>
    %2 = nn.pow %0, %1 : tensor<9x?x5x2xf32, #nn.dims<9, 2 * n + 2, 5, 2>>
    %3 = nn.reduce_mean %2 {over = [0, 1, 2]} : tensor<1x1x1x2xf32>
    %4 = nn.constant dense<0.0009765625> : tensor<f32>
    %5 = nn.add %3, %4 : tensor<1x1x1x2xf32>
    %6 = nn.sqrt %5 : tensor<1x1x1x2xf32>
    %7 = nn.div %0, %6 : tensor<9x?x5x2xf32, #nn.dims<9, 2 * n + 2, 5, 2>>
    func.return %7 : tensor<9x?x5x2xf32, #nn.dims<9, 2 * n + 2, 5, 2>>
  }
}
