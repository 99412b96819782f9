// RUN: nnopt-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2x3xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{the indices must be integers}}
  %0 = nn.gather %x, %v {axis = 0} : tensor<3x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %at: tensor<2xi64>) {
  // expected-error @+1 {{below the rank, 2}}
  %0 = nn.gather %x, %at {axis = 2} : tensor<2x3xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>, %at: tensor<2xi64>) {
  // expected-error @+1 {{a dimension of 3 where 2 is needed}}
  %0 = nn.scatter %v, %at, %v {axis = 0} : tensor<3xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>, %at: tensor<2xi64>, %c: tensor<2xf32>) {
  // expected-error @+1 {{combine must be}}
  %0 = nn.scatter %v, %at, %c {axis = 0, combine = "mean"} : tensor<3xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{an axis of 3 has no 4 elements}}
  %0 = nn.arg_sort %v {axis = 0, count = 4} : tensor<4xi64>
  return
}
