// RUN: nnopt-opt %s -split-input-file -verify-diagnostics -verify-roundtrip | filecheck %s

// -----

// CHECK-LABEL: @nameless(%x: tensor<?x3xf32, #nn.dims<x_0, 3>> {nn.name = "x"}, %y: tensor<4x3xf32> {nn.name = "y"}) -> tensor<?x3xf32, #nn.dims<x_0 + 4, 3>>
// CHECK: ^bb0(%i: tensor<i64>, %state: tensor<?x3xf32, #nn.dims<x_0 + 4, 3>>)
!rows = tensor<?x3xf32>
func.func @nameless(%x: !rows, %y: tensor<4x3xf32>) -> !rows {
  %both = nn.concat %x, %y {axis = 0} : !rows
  %last = nn.scan %both {length = 2, carried = 1} ({
  ^bb0(%i: tensor<i64>, %state: !rows):
    %next = nn.neg %state : !rows
    nn.yield %next : !rows
  }) : (!rows) -> !rows
  return %last : !rows
}

// -----

// A new symbol is never one that the text has already.
// CHECK-LABEL: @taken(%x: tensor<?xf32, #nn.dims<x_0_1>> {nn.name = "x"}, %y: tensor<?xf32, #nn.dims<x_0>>
func.func @taken(%x: tensor<?xf32>, %y: tensor<?xf32, #nn.dims<x_0>>) {
  return
}

// -----

// CHECK-LABEL: @attributes(
// CHECK-NEXT: nn.transpose %x {perm = [1, 0], my.note = "kept", my.flag} : tensor<3x2xf32>
// CHECK-NEXT: nn.layer_norm %t {over = [1], epsilon = 0.10000000149011612, my.list = [1 : i64]}
// CHECK-NEXT: nn.reduce_sum %n {over = [1]}
// CHECK-NEXT: nn.arg_sort %r {axis = 0, count = 2, descending = true}
// CHECK-NEXT: nn.cast %s {dtype = f16}
// CHECK-NEXT: nn.constant {my.tag} dense<1.0> : tensor<f16>
// CHECK-NEXT: nn.constant dense<2.0> : tensor<f16>
// CHECK-NEXT: nn.add %one, %two : tensor<f16>
func.func @attributes(%x: tensor<2x3xf32>) {
  %t = nn.transpose %x <{perm = array<i64: 1, 0>}> {my.note = "kept", my.flag} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %n = "nn.layer_norm"(%t) <{over = array<i64: 1>, epsilon = 0.1 : f32}> {my.list = [1]} : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %r = nn.reduce_sum %n {over = dense<[1]> : tensor<1xi64>} : tensor<3x2xf32> -> tensor<3x1xf32>
  %s = nn.arg_sort %r {axis = 0 : i64, count = 2 : index, descending} : tensor<2x1xi64>
  %h = nn.cast %s {dtype = f16} : tensor<2x1xi64> to tensor<2x1xf16>
  %one = nn.constant {my.tag} dense<1.0> : tensor<f16>
  %two = arith.constant dense<2.0> : tensor<f16>
  %sum = nn.add(%one, %two) : tensor<f16>
  return
}

// -----

// Each call binds the function's symbols anew, computes sizes of its own, and keeps what the function requires.
// CHECK-NOT: @first
// CHECK-LABEL: @calls(
// CHECK-SAME: #nn.guards<[{{m - n|n - m|-m \+ n}}, "eq"]>
// CHECK: nn.define %k {symbol = "count"}
// CHECK: nn.slice %x {axis = 0, start = 0, size = count}
// CHECK: nn.define %k {symbol = "[[OTHER:count_[0-9]+]]"}
// CHECK: nn.slice %z {axis = 0, start = 0, size = [[OTHER]]}
func.func private @first(%a: tensor<?xf32, #nn.dims<s>>, %b: tensor<?xf32, #nn.dims<s>>, %k: tensor<i64>) -> tensor<?xf32> {
  %size = nn.define %k {symbol = "count"} : tensor<i64>
  %part = nn.slice %a {axis = 0, start = 0, size = count} : tensor<?xf32>
  return %part : tensor<?xf32>
}
func.func @calls(%x: tensor<?xf32, #nn.dims<n>>, %y: tensor<?xf32, #nn.dims<m>>, %z: tensor<5xf32>, %k: tensor<i64>) -> (tensor<?xf32>, tensor<?xf32>) {
  %0 = call @first(%x, %y, %k) : (tensor<?xf32, #nn.dims<n>>, tensor<?xf32, #nn.dims<m>>, tensor<i64>) -> tensor<?xf32>
  %1 = func.call @first(%z, %z, %k) : (tensor<5xf32>, tensor<5xf32>, tensor<i64>) -> tensor<?xf32>
  return %0, %1 : tensor<?xf32>, tensor<?xf32>
}

// -----

func.func @main(%x: tensor<?x3xf32>) {
  // expected-error @+1 {{the result type should be tensor<?x3xf32, #nn.dims<x_0, 3>>, not tensor<?x4xf32>}}
  %y = nn.neg %x : tensor<?x4xf32>
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  // expected-error @+1 {{the operands are (tensor<3xf32>), not (tensor<2xf32>)}}
  %y = nn.neg %x : (tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  // expected-error @+1 {{before the result type}}
  %y = nn.neg %x
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  // expected-error @+1 {{unknown parameter 'note'; an attribute of your own needs a prefix, as in 'my.note'}}
  %y = nn.transpose %x {perm = [0], note = 1} : tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  // expected-error @+1 {{does not fit this parameter}}
  %y = nn.transpose %x {perm = array<f32: 0.5>} : tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<?xf32>) {
  // expected-error @+1 {{arith.addf: only ops of the nn dialect may stand here}}
  %y = arith.addf %x, %x : tensor<?xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{with --allow-unregistered-dialect}}
  "test.op"() : () -> ()
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{@main calls itself}}
  call @main() : () -> ()
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{there is no function @other}}
  call @other() : () -> ()
  return
}

// -----

func.func private @three(%a: tensor<3xf32>) {
  return
}
func.func @main(%x: tensor<4xf32>) {
  // expected-error @+1 {{@three takes (tensor<3xf32>), not (tensor<4xf32>)}}
  call @three(%x) : (tensor<4xf32>) -> ()
  return
}

// -----

func.func private @sum(%a: tensor<?xf32>, %b: tensor<?xf32>) {
  %c = nn.add %a, %b : tensor<?xf32>
  return
}
func.func @main(%x: tensor<4xf32>, %y: tensor<3xf32>) {
  // expected-error @+1 {{in @sum, nn.add: dimensions 4 and 3 do not broadcast}}
  call @sum(%x, %y) : (tensor<4xf32>, tensor<3xf32>) -> ()
  return
}
