// RUN: nnopt-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{3 columns cannot meet 2 rows}}
  %0 = nn.matmul %x, %x : tensor<2x3xf32>
  return
}

// -----

func.func @main(%s: tensor<f32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{scalars have no matrix product}}
  %0 = nn.matmul %s, %v : tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{only int16, bytes and bfloat16 can widen}}
  %0 = nn.matmul %x, %v {widen = true} : tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{expected an equation like}}
  %0 = nn.einsum %x, %v {equation = "mk,k"} : tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{'m' does not fit 2 axes}}
  %0 = nn.einsum %x, %v {equation = "m,k->m"} : tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %w: tensor<4xf32>) {
  // expected-error @+1 {{'k' is both 3 and 4}}
  %0 = nn.einsum %x, %w {equation = "mk,k->m"} : tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{in no operand}}
  %0 = nn.einsum %x, %v {equation = "mk,k->n"} : tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{is repeated}}
  %0 = nn.einsum %x, %v {equation = "mk,k->mm"} : tensor<2x2xf32>
  return
}

// -----

func.func @main(%image: tensor<1x4x7xf32>, %filter: tensor<6x2x3xf32>) {
  // expected-error @+1 {{the data has 4 channels, the filter needs 2}}
  %0 = nn.conv %image, %filter {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x6x5xf32>
  return
}

// -----

func.func @main(%image: tensor<1x4x7xf32>, %filter: tensor<6x2x3xf32>) {
  // expected-error @+1 {{the groups must divide the filters}}
  %0 = nn.conv %image, %filter {strides = [1], dilations = [1], low = [0], high = [0], groups = 4} : tensor<1x6x5xf32>
  return
}

// -----

func.func @main(%image: tensor<1x4x7xf32>, %x: tensor<2x3xf32>) {
  // expected-error @+1 {{one rank}}
  %0 = nn.conv %image, %x {strides = [1], dilations = [1], low = [0], high = [0]} : tensor<1x6x5xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{a window that spans 4 does not fit in 3}}
  %0 = nn.max_pool %v {strides = [1], dilations = [1], low = [0], high = [0], window = [4]} : tensor<1xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{need 2 entries}}
  %0 = nn.sum_pool %x {strides = [1], dilations = [1], low = [0], high = [0], window = [2]} : tensor<2x2xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{must be positive}}
  %0 = nn.sum_pool %v {strides = [0], dilations = [1], low = [0], high = [0], window = [2]} : tensor<2xf32>
  return
}
