// RUN: nnopt-opt %s --emit=affine --target avx2 --threads 2 | filecheck %s

// The 1200x1200 scores are never built: each thread has a few tiles of scratch, and exp is a polynomial.
// CHECK: func.func private @attention_0({{.*}} {nn.arena = #nn.dims<{{[0-9][0-9][0-9][0-9][0-9][0-9]?}}, {{[0-9][0-9][0-9][0-9][0-9][0-9]?}}>}
// CHECK: "nn.thread"
// CHECK-NOT: math.exp
// CHECK-NOT: 1200x1200
// CHECK: {nn.parallel}
func.func @main(%q: tensor<3x1200x32xf32>, %k: tensor<3x1200x32xf32>, %v: tensor<3x1200x32xf32>) -> tensor<3x1200x32xf32> {
  %none = nn.constant dense<0.0> : tensor<f32>
  %0 = nn.attention %q, %k, %v, %none {scale = 0.25} : tensor<3x1200x32xf32>
  return %0 : tensor<3x1200x32xf32>
}
