// Two products share weights that hold an infinity, so subtracting before the product would lose a NaN.
builtin.module {
  func.func @main(%x0: tensor<?x?x2xf32, #nn.dims<n, n, 2>> {nn.name = "x0"}, %x1: tensor<?x?xf32, #nn.dims<n, n>> {nn.name = "x1"}, %x2: tensor<?x?x2xf32, #nn.dims<n, n, 2>> {nn.name = "x2"}) -> (tensor<?x2x?xf32, #nn.dims<n, 2, n>> {nn.name = "y0"}) {
    %0 = nn.einsum %x0, %x1 {equation = "abc,ya->bcy"} : tensor<?x2x?xf32, #nn.dims<n, 2, n>>
    %1 = nn.transpose %x2 {perm = [0, 1, 2]} : tensor<?x?x2xf32, #nn.dims<n, n, 2>>
    %2 = nn.einsum %1, %x1 {equation = "abc,ya->bcy"} : tensor<?x2x?xf32, #nn.dims<n, 2, n>>
    %3 = nn.sub %0, %2 : tensor<?x2x?xf32, #nn.dims<n, 2, n>>
    func.return %3 : tensor<?x2x?xf32, #nn.dims<n, 2, n>>
  }
}
