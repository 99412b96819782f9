// RUN: nnopt-opt %s --emit=linalg --target avx2 --threads 2 | filecheck %s --check-prefix=LINALG
// RUN: nnopt-opt %s --emit=memref --target avx2 --threads 2 | filecheck %s --check-prefix=MEMREF
// RUN: nnopt-opt %s --emit=affine --target avx2 --threads 2 | filecheck %s --check-prefix=AVX2
// RUN: nnopt-opt %s --emit=affine --target avx512 --threads 2 | filecheck %s --check-prefix=AVX512
// RUN: nnopt-opt %s --emit=affine --target neon --threads 2 | filecheck %s --check-prefix=NEON
// RUN: nnopt-opt %s --emit=llvm --target avx2 --threads 2 | filecheck %s --check-prefix=LLVM
// RUN: nnopt-opt %s -p 'nn-to-linalg,nn-bufferize,nn-linalg-to-affine{plain=true}' | filecheck %s --check-prefix=PLAIN

// The weights are packed in panels, which the indexing map undoes; the schedule is an attribute.
// LINALG: func.func private @matmul_0({{.*}}tensor<11x64x24xf32>
// LINALG: linalg.fill
// LINALG: linalg.generic {{.*}}((d1 floordiv 24), d2, (d1 mod 24)){{.*}}"reduction"{{.*}} #nn.schedule<{columns = [1], lanes = 8, vectors = 3, rows = [0], height = 4
// LINALG: linalg.generic {{.*}} iterator_types = ["parallel", "parallel"]}
// LINALG: arith.maximumf
// LINALG: func.func @main({{.*}} {nn.weight = dense_resource

// MEMREF-NOT: tensor.
// MEMREF: linalg.generic {{.*}} outs(%{{.*}} : memref<96x256xf32>)

// The totals stay in registers, so nothing is allocated.
// AVX2-NOT: memref.view
// One op is the step of a whole tile.
// AVX2: iter_args({{.*}}) -> (vector<4x24xf32>)
// AVX2-COUNT-3: affine.vector_load {{.*}} vector<8xf32>
// AVX2-COUNT-4: affine.load
// AVX2-NEXT: "nn.tile.outer_product"({{.*}}way = "fma"{{.*}} -> vector<4x24xf32>
// AVX2-NEXT: affine.yield
// AVX2: arith.maximumf {{.*}} : vector<8xf32>
// AVX2: {nn.parallel}
// AVX2-NOT: nn.reserve

// AVX512: "nn.tile.outer_product"({{.*}}vector<16xf32>) -> vector<6x64xf32>
// NEON: "nn.tile.outer_product"({{.*}}vector<4xf32>) -> vector<6x16xf32>

// LLVM-COUNT-12: call <8 x float> @llvm.fmuladd.v8f32
// LLVM: call void @nnopt_parallel
// LLVM: define i64 @nnopt_main

// PLAIN-NOT: vector<
// PLAIN: math.fma {{.*}} : f32
// PLAIN-NOT: vector<
func.func @main(%x: tensor<96x64xf32>, %v: tensor<256xf32>) -> tensor<96x256xf32> {
  %row = nn.iota {size = 16384} : tensor<16384xi64>
  %0 = nn.cast %row {dtype = f32} : tensor<16384xf32>
  %w = nn.reshape %0 {shape = [64, 256]} : tensor<64x256xf32>
  %1 = nn.matmul %x, %w : tensor<96x256xf32>
  %2 = nn.add %1, %v : tensor<96x256xf32>
  %3 = nn.relu %2 : tensor<96x256xf32>
  return %3 : tensor<96x256xf32>
}
