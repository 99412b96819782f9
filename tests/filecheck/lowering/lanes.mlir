// RUN: nnopt-opt %s --split-input-file --emit=affine --target avx2 | filecheck %s
// RUN: nnopt-opt %s --split-input-file --emit=llvm --target avx2 | filecheck %s --check-prefix=LLVM

// An index that comes from data gives one load for the whole vector. Only LLVM IR takes the lanes one by one.
// CHECK-LABEL: func.func private @
// CHECK-NOT: vector.insert
// CHECK: %[[INDEX:.*]] = "nn.lanes.index"(%{{.*}}) : (vector<8xi{{32|64}}>) -> index
// CHECK-NEXT: "nn.lanes.load"(%{{.*}}, %[[INDEX]]) : (memref<100xf32>, index) -> vector<8xf32>
// CHECK-NOT: vector.insert
// CHECK: func.func @main
// LLVM-COUNT-8: insertelement <8 x float>
// LLVM: define i64 @nnopt_main
func.func @main(%table: tensor<100xf32>, %ids: tensor<8xi32>) -> tensor<8xf32> {
  %0 = nn.gather %table, %ids {axis = 0} : tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// Elements that lie far apart are loaded by the number of the lane.
// CHECK-LABEL: func.func private @
// CHECK: %[[LANE:.*]] = "nn.lanes.index"() : () -> index
// CHECK: "nn.lanes.load"(%{{.*}}, %[[LANE]], %{{.*}}) : (memref<8x1xf32, strided<[9, 1], offset: ?>>, index, index) -> vector<8xf32>
// CHECK-NOT: vector.insert
// CHECK: func.func @main
func.func @main(%x: tensor<8x9xf32>) -> tensor<8x1xf32> {
  %0 = nn.slice %x {axis = 1, start = 2, size = 1} : tensor<8x1xf32>
  %1 = nn.exp %0 : tensor<8x1xf32>
  return %1 : tensor<8x1xf32>
}

// -----

// A position that is used as a number becomes a constant vector.
// CHECK-LABEL: func.func private @
// CHECK: %[[LANE:.*]] = "nn.lanes.index"() : () -> index
// CHECK: "nn.lanes.integers"(%[[LANE]]) : (index) -> vector<8xi64>
// LLVM: <i64 0, i64 1, i64 2, i64 3, i64 4, i64 5, i64 6, i64 7>
func.func @main(%x: tensor<?xi64, #nn.dims<n>>) -> tensor<?xi64, #nn.dims<n>> {
  %0 = nn.iota {size = n} : tensor<?xi64, #nn.dims<n>>
  %1 = nn.add %x, %0 : tensor<?xi64, #nn.dims<n>>
  return %1 : tensor<?xi64, #nn.dims<n>>
}
