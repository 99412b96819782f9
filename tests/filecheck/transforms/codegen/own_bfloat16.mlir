// RUN: nnopt-opt %s -p 'nn-lower-precision{check=true target="avx512-bf16"}' | filecheck %s

// A layer of bfloat16 needs no setting, unless a weight is so large that denormal data would count.
// CHECK: nn.einsum %x, {{.*}} {equation = "mk,kn->mn", widen = true} : tensor<3x8xf32>
// CHECK: nn.einsum %x, {{.*}} {equation = "mk,kn->mn"} : tensor<3x8xbf16>
func.func @layers(%x: tensor<3x16xbf16>) -> (tensor<3x8xbf16>, tensor<3x8xbf16>) {
  %moderate = nn.constant dense<0.75> : tensor<16x8xbf16>
  %0 = nn.einsum %x, %moderate {equation = "mk,kn->mn"} : tensor<3x8xbf16>
  %large = nn.constant dense<4096.0> : tensor<16x8xbf16>
  %1 = nn.einsum %x, %large {equation = "mk,kn->mn"} : tensor<3x8xbf16>
  return %0, %1 : tensor<3x8xbf16>, tensor<3x8xbf16>
}
