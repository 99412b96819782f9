// RUN: nnopt-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{a module holds only functions}}
%0 = nn.constant dense<1.0> : tensor<f32>

// -----

// expected-error @below {{a function needs a body}}
func.func private @main(tensor<3xf32>) -> tensor<3xf32>

// -----

func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @below {{arith.addf: only ops of the nn dialect may stand here}}
  %0 = arith.addf %x, %x : tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

// expected-error @below {{two inputs are named 'x'}}
func.func @main(%x: tensor<3xf32>, %y: tensor<3xf32> {nn.name = "x"}) {
  return
}

// -----

// expected-error @below {{nn.name must be a string}}
func.func @main(%x: tensor<3xf32> {nn.name = 1}) {
  return
}

// -----

// expected-error @below {{unknown attribute 'nn.nmae'; did you mean 'nn.name'?}}
func.func @main(%x: tensor<3xf32> {nn.nmae = "x"}) {
  return
}

// -----

// expected-error @below {{the nn.fixed of input 'x' must be weights of its type, int64[2]}}
func.func @main(%x: tensor<2xi64> {nn.fixed = dense<1> : tensor<3xi64>}) {
  return
}

// -----

// expected-error @below {{expected a ranked tensor type, got f32}}
func.func @main(%x: f32) {
  return
}

// -----

// expected-error @below {{must name its open dimensions}}
func.func @main(%x: tensor<?x3xf32, "other">) {
  return
}

// -----

// expected-error @below {{do not match its #nn.dims}}
func.func @main(%x: tensor<?x3xf32, #nn.dims<batch, 4>>) {
  return
}

// -----

// expected-error @below {{no input has 'n' as a whole dimension}}
func.func @main(%x: tensor<?xf32, #nn.dims<2 * n>>) {
  return
}

// -----

func.func @main(%x: tensor<?xf32, #nn.dims<length>>) {
  // expected-error @below {{no input has 'lenght' as a whole dimension, and no earlier op defines it; did you mean 'length'?}}
  %0 = nn.dim {value = lenght} : tensor<i64>
  return
}

// -----

// expected-error @below {{no input has 'm' as a whole dimension}}
func.func @main(%x: tensor<?xf32, #nn.dims<n>>) attributes {nn.guards = #nn.guards<[n - m, "ge"]>} {
  return
}

// -----

// expected-error @below {{the dimension -n - 1 is negative}}
func.func @main(%x: tensor<?x?xf32, #nn.dims<n, -n - 1>>) {
  return
}

// -----

func.func @main(%x: tensor<3xf32>) -> tensor<4xf32> {
  // expected-error @below {{it returns (tensor<3xf32>), but the function declares (tensor<4xf32>)}}
  return %x : tensor<3xf32>
}

// -----

func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @below {{a function must end with return}}
  %0 = nn.tanh %x : tensor<3xf32>
}

// -----

func.func @main(%x: tensor<3xf32>) {
  %0 = nn.kernel %x ({
  ^bb0(%a: tensor<3xf32>):
    // expected-error @below {{an operand is not defined before this use}}
    %1 = nn.add %a, %x : tensor<3xf32>
    nn.yield %1
  }) : tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  %0 = nn.kernel %x ({
  ^bb0(%a: tensor<3xf32>):
    // expected-error @below {{it can only end a function}}
    func.return %a : tensor<3xf32>
  }) : tensor<3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @below {{an operand is not defined before this use}}
  %0 = "nn.neg"(%0) <{operator = #nn.operator<neg>}> : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  // expected-error @below {{nn.neg needs its own operator}}
  %0 = "nn.neg"(%x) <{operator = #nn.operator<tanh>}> : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

// expected-error @below {{this file has format 2, which needs a newer nnopt}}
module attributes {nn.format = 2} {
  syntax that is yet to be invented
}
