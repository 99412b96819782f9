// RUN: nnopt-opt %s --emit=affine --target avx2 | filecheck %s

// Three values pass between four kernels. The third takes the first one's slot, so there are two of 64 * n bytes.
// The kernels share a workspace, where each packs %w.
// CHECK-NOT: memref.alloc(
// CHECK: func.func @main(
// CHECK: %[[BYTES:.*]] = affine.apply affine_map<(d0) -> (((d0 * 128) + 1024))>
// CHECK-NEXT: %[[PER_THREAD:.*]] = arith.constant 0 : index
// CHECK-NEXT: "nn.reserve"(%[[BYTES]], %[[PER_THREAD]]) {region = 0 : i64}
// CHECK-NOT: memref.alloc(
!rows = tensor<?x16xf32, #nn.dims<n, 16>>
func.func @main(%x: !rows, %w: tensor<16x16xf32>) -> !rows {
  %0 = nn.matmul %x, %w : !rows
  %1 = nn.matmul %0, %w : !rows
  %2 = nn.matmul %1, %w : !rows
  %3 = nn.matmul %2, %w : !rows
  return %3 : !rows
}
