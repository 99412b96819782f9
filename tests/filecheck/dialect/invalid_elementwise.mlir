// RUN: nnopt-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{expected 2 operands, got 1}}
  %0 = nn.add %x : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %w: tensor<4xf32>) {
  // expected-error @+1 {{dimensions 3 and 4 do not broadcast}}
  %0 = nn.add %x, %w : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %i: tensor<2x3xi32>) {
  // expected-error @+1 {{the operands' dtypes differ: float32, int32}}
  %0 = nn.sub %x, %i : tensor<2x3xf32>
  return
}

// -----

func.func @main(%b: tensor<2x3xi1>) {
  // expected-error @+1 {{it is not defined for bool}}
  %0 = nn.mul %b, %b : tensor<2x3xi1>
  return
}

// -----

func.func @main(%i: tensor<2x3xi32>) {
  // expected-error @+1 {{it is not defined for int32}}
  %0 = nn.tanh %i : tensor<2x3xi32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{it is not defined for float32}}
  %0 = nn.and %x, %x : tensor<2x3xf32>
  return
}

// -----

func.func @main(%b: tensor<2x3xi1>) {
  // expected-error @+1 {{it is not defined for bool}}
  %0 = nn.shl %b, %b : tensor<2x3xi1>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{the result type should be tensor<2x3xi1>, not tensor<2x3xf32>}}
  %0 = nn.lt %x, %x : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{the condition must be boolean}}
  %0 = nn.select %x, %x, %x : tensor<2x3xf32>
  return
}

// -----

func.func @main(%b: tensor<2x3xi1>, %x: tensor<2x3xf32>, %i: tensor<2x3xi32>) {
  // expected-error @+1 {{dtypes differ}}
  %0 = nn.select %b, %x, %i : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{the element type i3 is not one of}}
  %0 = nn.cast %x {dtype = i3} : tensor<2x3xi4>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{one width}}
  %0 = nn.bitcast %x {dtype = f16} : tensor<2x3xf16>
  return
}
