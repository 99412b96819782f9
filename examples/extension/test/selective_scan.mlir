// RUN: %acme-opt %s --nn-declutter | filecheck %s --check-prefix=PORTABLE
// RUN: %acme-opt %s --emit=linalg | filecheck %s

// The op stays whole through the portable passes.
// PORTABLE: nn.selective_scan

// Its loop then becomes a single kernel.
// CHECK: func.func @main
// CHECK: func.call @scan_0
// CHECK-NOT: func.call
func.func @main(%x: tensor<32x96xf32>, %delta: tensor<32x96xf32>, %a: tensor<96x16xf32>, %b: tensor<32x16xf32>,
                %c: tensor<32x16xf32>, %start: tensor<96x16xf32>) -> (tensor<32x96xf32>, tensor<96x16xf32>) {
  %y, %last = nn.selective_scan %x, %delta, %a, %b, %c, %start : tensor<32x96xf32>, tensor<96x16xf32>
  return %y, %last : tensor<32x96xf32>, tensor<96x16xf32>
}
