// RUN: nnopt-opt %s --split-input-file -p 'nn-to-linalg{target=avx2},nn-bufferize,nn-linalg-to-affine,nn-plan-arena' | filecheck %s

// Equal ops share a kernel, and a chain of them needs only two buffers.
// CHECK: func.func private @elementwise_0
// CHECK-NOT: func.func private
// CHECK: func.func @main(
// CHECK-NEXT: arith.constant 8192 : index
// CHECK-NEXT: arith.constant 0 : index
// CHECK-NEXT: nn.reserve
// CHECK-COUNT-5: func.call @elementwise_0
func.func @main(%x: tensor<1024xf32>) -> tensor<1024xf32> {
  %0 = nn.tanh %x : tensor<1024xf32>
  %1 = nn.tanh %0 : tensor<1024xf32>
  %2 = nn.tanh %1 : tensor<1024xf32>
  %3 = nn.tanh %2 : tensor<1024xf32>
  %4 = nn.tanh %3 : tensor<1024xf32>
  return %4 : tensor<1024xf32>
}

// -----

// The parts of a concatenation are written straight into it, and a slice is a view.
// CHECK: func.func private @elementwise_0({{.*}} memref<3x5xf32, strided<[7, 1], offset: ?>>
// CHECK-NOT: @copy
// CHECK: func.func @main(
// CHECK-NOT: nn.reserve
// CHECK: func.return
func.func @main(%x: tensor<3x5xf32>) -> tensor<3x7xf32> {
  %0 = nn.exp %x : tensor<3x5xf32>
  %1 = nn.slice %x {axis = 1, start = 1, size = 2} : tensor<3x2xf32>
  %2 = nn.neg %1 : tensor<3x2xf32>
  %3 = nn.concat %0, %2 {axis = 1} : tensor<3x7xf32>
  return %3 : tensor<3x7xf32>
}

// -----

// A window's operand is written inside its border.
// CHECK-NOT: @copy
// CHECK: func.func @main
// CHECK: func.call @elementwise_0
// CHECK: func.call @border_1
// CHECK: func.call @max_pool_2({{.*}}memref<4x11xf32>
func.func @main(%x: tensor<4x9xf32>) -> tensor<4x9xf32> {
  %0 = nn.neg %x : tensor<4x9xf32>
  %1 = nn.max_pool %0 {strides = [1, 1], dilations = [1, 1], low = [0, 1], high = [0, 1], window = [1, 3]} : tensor<4x9xf32>
  return %1 : tensor<4x9xf32>
}

// -----

// Open dimensions are arguments, and the arena's size is an expression of them.
// CHECK: func.func @main(%[[N:.*]]: index {nn.symbol = "n"},
// CHECK-NEXT: %[[BYTES:.*]] = affine.apply affine_map<(d0) -> ((d0 * 64))> (%[[N]])
// CHECK-NEXT: %[[PER_THREAD:.*]] = arith.constant 0 : index
// CHECK-NEXT: "nn.reserve"(%[[BYTES]], %[[PER_THREAD]])
func.func @main(%x: tensor<?x16xf32, #nn.dims<n, 16>>) -> tensor<?x16xf32, #nn.dims<n, 16>> {
  %0 = nn.neg %x : tensor<?x16xf32, #nn.dims<n, 16>>
  %1 = nn.abs %0 : tensor<?x16xf32, #nn.dims<n, 16>>
  return %1 : tensor<?x16xf32, #nn.dims<n, 16>>
}
