// RUN: nnopt-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{6 elements cannot take a shape of 5 elements}}
  %0 = nn.reshape %x {shape = [5]} : tensor<5xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{the dimension -1 is negative}}
  %0 = nn.reshape %x {shape = [-1]} : tensor<6xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{[0, 0] is not a permutation of 2 axes}}
  %0 = nn.transpose %x {perm = [0, 0]} : tensor<2x2xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot drop axes}}
  %0 = nn.broadcast %x {shape = [3]} : tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{2 cannot be broadcast to 4}}
  %0 = nn.broadcast %x {shape = [4, 3]} : tensor<4x3xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{the slice reaches position 3, past the last, 2}}
  %0 = nn.slice %v {axis = 0, start = 1, size = 3} : tensor<3xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{the slice reaches position -1}}
  %0 = nn.slice %v {axis = 0, start = 1, size = 3, step = -1} : tensor<3xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{the step is 0}}
  %0 = nn.slice %v {axis = 0, start = 0, size = 1, step = 0} : tensor<1xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{nothing to join}}
  %0 = nn.concat {axis = 0} : tensor<0xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{ranks differ}}
  %0 = nn.concat %x, %v {axis = 0} : tensor<3x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{below the rank, 2}}
  %0 = nn.concat %x, %x {axis = -1} : tensor<2x6xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{must be a scalar}}
  %0 = nn.pad %v, %v {low = [1], high = [1]} : tensor<5xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{one entry per axis}}
  %0 = nn.pad %x, %s {low = [1], high = [1]} : tensor<4x3xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{-1 is negative}}
  %0 = nn.pad %v, %s {low = [-1], high = [0]} : tensor<2xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{-2 is negative}}
  %0 = nn.iota {size = -2} : tensor<0xi64>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{should be tensor<i64>}}
  %0 = nn.dim {value = 3} : tensor<f32>
  return
}
