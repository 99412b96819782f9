// Many terms of the sums are the bias alone, where the convolution saw only padding.
builtin.module {
  func.func @main(%x0: tensor<100x1x3x96x2xf32> {nn.name = "x0"}) -> (tensor<1x3x1x49x1xf32> {nn.name = "y0"}) {
    %0 = nn.constant dense<0.0> : tensor<f32>
    %1 = nn.pad %x0, %0 {low = [0, 0, 1, 2, 2], high = [1, 0, 1, 0, 1]} : tensor<101x1x5x98x5xf32>
    %2 = nn.constant dense_resource<weights0> : tensor<3x1x3x3x3xf32>
    %3 = nn.conv %1, %2 {strides = [2, 2, 2], dilations = [1, 1, 1], low = [1, 1, 1], high = [1, 1, 1]} : tensor<101x3x3x49x3xf32>
    %4 = nn.constant dense<[-5.409527, 2.828957, 7.6027956]> : tensor<3xf32>
    %5 = nn.constant dense<-0.0> : tensor<3xf32>
    %6 = nn.constant dense<[0.14857404, -0.10036795, 0.019154232]> : tensor<3xf32>
    %7 = nn.constant dense<[2.0574982, 0.6298256, 0.41373593]> : tensor<3xf32>
    %8 = nn.batch_norm %3, %4, %5, %6, %7 {epsilon = 7.62939453125e-06} : tensor<101x3x3x49x3xf32>
    %9 = nn.reduce_sum %8 {over = [0, 2]} : tensor<1x3x1x49x3xf32>
    %10 = nn.reduce_sum %9 {over = [4]} : tensor<1x3x1x49x1xf32>
    func.return %10 : tensor<1x3x1x49x1xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      weights0: "0x40000000fa6870bfcec7f13edd469dbf708e40bf0b297abe0880ab3e43a06a3f29b41d3e6956c83f4aa232bfcd14b7bf3655ea3f8dadeb3db19b1fbff70de3be15b8ccbe0fd0bfbfa6fe0abf705180bff8144cbfc94349bfc3a6d43ece5ec0bfe15540bf844ec13cd9f3dabed2198abff1986b3fdb688c3f2a662740de4a703b46525c3def52983f047a5a3eece79cbe2c0c2e3ff8646a3ed31600bf472d58bf7f8c8cbe1707a4bfa1c7923f13f49ebd083cffbcce2fe6bd51933bbf5064553f5e7a0640c449f03e97ba183f26c1533f5b23acbfbfbdd8be11b7433f1c01ab3e40c4223f120582bf480a89bfed7c92bc65a370bf269337bff45212bf4a9d94bf1cef543f8402e83fae83b9bfe74aea3efdcb034052d7b3bfa468b6bf3d01683a4bc589bf9a5bf2be71b1a6bf8e0d803ec743363fc89d99bf83d3963e60b8a33f9cf7bf3fb82796bd"
    }
  }
#-}
