// RUN: nnopt-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{unknown op 'nn.transpos'; did you mean 'nn.transpose'?}}
  %0 = nn.transpos %x {perm = [1, 0]} : tensor<3x2xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{missing parameter 'perm'}}
  %0 = nn.transpose %x : tensor<3x2xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{unknown parameter 'prem'; did you mean 'perm'?}}
  %0 = nn.transpose %x {prem = [1, 0]} : tensor<3x2xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{repeated parameter 'over'}}
  %0 = nn.softmax %x {over = [0], over = [1]} : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{nn.tanh has no parameters}}
  %0 = nn.tanh %x {axis = 1} : tensor<2x3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{%missing is not defined before this use}}
  %0 = nn.tanh %missing : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{a number needs a point before its exponent}}
  %0 = nn.rms_norm %x {over = [1], epsilon = 1e-5} : tensor<2x3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{divided by zero}}
  %0 = nn.iota {size = floordiv(3, 0)} : tensor<3xi64>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{min takes two dimensions}}
  %0 = nn.iota {size = min(3)} : tensor<3xi64>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{does not fit 64 bits}}
  %0 = nn.slice %v {axis = 0, start = 0, size = 1, step = 99999999999999999999} : tensor<1xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{expected dense<...>}}
  %0 = nn.constant 1.0 : f32
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{weights of shape [2] do not fill float32[3]}}
  %0 = nn.constant dense<[1.0, 2.0]> : tensor<3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{differ in length}}
  %0 = nn.constant dense<[[1.0], [2.0, 3.0]]> : tensor<2x2xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{does not fit int8}}
  %0 = nn.constant dense<300> : tensor<i8>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{does not fit int32}}
  %0 = nn.constant dense<1.5> : tensor<i32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{does not fit bool}}
  %0 = nn.constant dense<2> : tensor<i1>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{does not fit float32}}
  %0 = nn.constant dense<true> : tensor<f32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{does not fit float32}}
  %0 = nn.constant dense<1.0e39> : tensor<f32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{4 bytes of weights do not fill}}
  %0 = nn.constant dense<"0x0000803F"> : tensor<2xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{the weights 'gone' are not in this file}}
  %0 = nn.constant dense_resource<gone> : tensor<99xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{were elided}}
  %0 = nn.constant dense_resource<__elided__> : tensor<99xf32>
  return
}
