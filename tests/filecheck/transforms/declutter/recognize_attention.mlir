// RUN: nnopt-opt %s -p 'nn-recognize{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @scaled_and_masked(
// CHECK-NEXT: nn.transpose %k {perm = [0, 2, 1]}
// CHECK-NEXT: nn.attention %q, {{.*}}, %v, %m {scale = 0.5}
// CHECK-NEXT: return
func.func @scaled_and_masked(%q: tensor<2x3x4xf32>, %k: tensor<2x4x5xf32>, %v: tensor<2x5x6xf32>, %m: tensor<1x5xf32>) -> tensor<2x3x6xf32> {
  %0 = nn.matmul %q, %k : tensor<2x3x5xf32>
  %1 = nn.constant dense<2.0> : tensor<f32>
  %2 = nn.div %0, %1 : tensor<2x3x5xf32>
  %3 = nn.add %m, %2 : tensor<2x3x5xf32>
  %4 = nn.softmax %3 {over = [2]} : tensor<2x3x5xf32>
  %5 = nn.matmul %4, %v : tensor<2x3x6xf32>
  return %5 : tensor<2x3x6xf32>
}

// CHECK-LABEL: @scale_split_over_q_and_k(
// CHECK-NEXT: nn.transpose %k {perm = [0, 2, 1]}
// CHECK-NEXT: nn.attention %q, {{.*}}, %v, {{.*}} {scale = 0.125}
// CHECK-NEXT: return
func.func @scale_split_over_q_and_k(%q: tensor<?x?x4xf32, #nn.dims<batch, length, 4>>, %k: tensor<?x4x?xf32, #nn.dims<batch, 4, n>>, %v: tensor<?x?x6xf32, #nn.dims<batch, n, 6>>) -> tensor<?x?x6xf32, #nn.dims<batch, length, 6>> {
  %0 = nn.constant dense<0.5> : tensor<f32>
  %1 = nn.mul %q, %0 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %2 = nn.constant dense<0.25> : tensor<f32>
  %3 = nn.mul %k, %2 : tensor<?x4x?xf32, #nn.dims<batch, 4, n>>
  %4 = nn.matmul %1, %3 : tensor<?x?x?xf32, #nn.dims<batch, length, n>>
  %5 = nn.softmax %4 {over = [2]} : tensor<?x?x?xf32, #nn.dims<batch, length, n>>
  %6 = nn.matmul %5, %v : tensor<?x?x6xf32, #nn.dims<batch, length, 6>>
  return %6 : tensor<?x?x6xf32, #nn.dims<batch, length, 6>>
}

// CHECK-LABEL: @nan_replaced_by_zero(
// CHECK-NEXT: nn.transpose %k {perm = [0, 2, 1]}
// CHECK-NEXT: nn.attention %q, {{.*}}, %v, %m {scale = 1.0, zero_nan = true}
// CHECK-NEXT: return
func.func @nan_replaced_by_zero(%q: tensor<2x3x4xf32>, %k: tensor<2x4x5xf32>, %v: tensor<2x5x6xf32>, %m: tensor<3x1xf32>) -> tensor<2x3x6xf32> {
  %0 = nn.matmul %q, %k : tensor<2x3x5xf32>
  %1 = nn.add %0, %m : tensor<2x3x5xf32>
  %2 = nn.softmax %1 {over = [2]} : tensor<2x3x5xf32>
  %3 = nn.is_nan %2 : tensor<2x3x5xi1>
  %4 = nn.constant dense<0.0> : tensor<f32>
  %5 = nn.select %3, %4, %2 : tensor<2x3x5xf32>
  %6 = nn.matmul %5, %v : tensor<2x3x6xf32>
  return %6 : tensor<2x3x6xf32>
}

// CHECK-LABEL: @softmax_over_queries(
// CHECK-NEXT: nn.matmul %q, %k
// CHECK-NEXT: nn.softmax {{.*}} {over = [1]}
// CHECK-NEXT: nn.matmul {{.*}}, %v
// CHECK-NEXT: return
func.func @softmax_over_queries(%q: tensor<2x3x4xf32>, %k: tensor<2x4x5xf32>, %v: tensor<2x5x6xf32>) -> tensor<2x3x6xf32> {
  %0 = nn.matmul %q, %k : tensor<2x3x5xf32>
  %1 = nn.softmax %0 {over = [1]} : tensor<2x3x5xf32>
  %2 = nn.matmul %1, %v : tensor<2x3x6xf32>
  return %2 : tensor<2x3x6xf32>
}

// CHECK-LABEL: @mask_widens_the_scores(
// CHECK-NEXT: nn.matmul %q, %k
// CHECK-NEXT: nn.add {{.*}}, %m
// CHECK-NEXT: nn.softmax {{.*}} {over = [2]}
// CHECK-NEXT: nn.matmul {{.*}}, %v
// CHECK-NEXT: return
func.func @mask_widens_the_scores(%q: tensor<1x3x4xf32>, %k: tensor<1x4x5xf32>, %v: tensor<2x5x6xf32>, %m: tensor<2x3x5xf32>) -> tensor<2x3x6xf32> {
  %0 = nn.matmul %q, %k : tensor<1x3x5xf32>
  %1 = nn.add %0, %m : tensor<2x3x5xf32>
  %2 = nn.softmax %1 {over = [2]} : tensor<2x3x5xf32>
  %3 = nn.matmul %2, %v : tensor<2x3x6xf32>
  return %3 : tensor<2x3x6xf32>
}

// CHECK-LABEL: @values_are_a_vector(
// CHECK-NEXT: nn.matmul %q, %k
// CHECK-NEXT: nn.softmax {{.*}} {over = [1]}
// CHECK-NEXT: nn.matmul {{.*}}, %v
// CHECK-NEXT: return
func.func @values_are_a_vector(%q: tensor<3x4xf32>, %k: tensor<4x5xf32>, %v: tensor<5xf32>) -> tensor<3xf32> {
  %0 = nn.matmul %q, %k : tensor<3x5xf32>
  %1 = nn.softmax %0 {over = [1]} : tensor<3x5xf32>
  %2 = nn.matmul %1, %v : tensor<3xf32>
  return %2 : tensor<3xf32>
}

// CHECK-LABEL: @weights_are_an_output(
// CHECK-NEXT: nn.matmul %q, %k
// CHECK-NEXT: nn.softmax {{.*}} {over = [2]}
// CHECK-NEXT: nn.matmul {{.*}}, %v
// CHECK-NEXT: return
func.func @weights_are_an_output(%q: tensor<2x3x4xf32>, %k: tensor<2x4x5xf32>, %v: tensor<2x5x6xf32>) -> (tensor<2x3x6xf32>, tensor<2x3x5xf32>) {
  %0 = nn.matmul %q, %k : tensor<2x3x5xf32>
  %1 = nn.softmax %0 {over = [2]} : tensor<2x3x5xf32>
  %2 = nn.matmul %1, %v : tensor<2x3x6xf32>
  return %2, %1 : tensor<2x3x6xf32>, tensor<2x3x5xf32>
}

// CHECK-LABEL: @einsums(
// CHECK-NEXT: nn.transpose %q {perm = [1, 0, 2]}
// CHECK-NEXT: nn.transpose %k {perm = [1, 0, 2]}
// CHECK-NEXT: nn.transpose %v {perm = [1, 0, 2]}
// CHECK-NEXT: nn.attention {{.*}} {scale = 0.5}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [1, 0, 2]}
// CHECK-NEXT: return
func.func @einsums(%q: tensor<3x2x4xf32>, %k: tensor<5x2x4xf32>, %v: tensor<5x2x6xf32>) -> tensor<3x2x6xf32> {
  %0 = nn.einsum %q, %k {equation = "qhd,khd->hqk"} : tensor<2x3x5xf32>
  %1 = nn.constant dense<0.5> : tensor<f32>
  %2 = nn.mul %0, %1 : tensor<2x3x5xf32>
  %3 = nn.softmax %2 {over = [2]} : tensor<2x3x5xf32>
  %4 = nn.einsum %3, %v {equation = "hab,bhe->ahe"} : tensor<3x2x6xf32>
  return %4 : tensor<3x2x6xf32>
}

// CHECK-LABEL: @einsums_over_queries(
// CHECK-NEXT: nn.einsum %q, %k {equation = "qd,kd->qk"}
// CHECK-NEXT: nn.softmax {{.*}} {over = [0]}
// CHECK-NEXT: nn.einsum {{.*}}, %v {equation = "qk,ke->qe"}
// CHECK-NEXT: return
func.func @einsums_over_queries(%q: tensor<3x4xf32>, %k: tensor<5x4xf32>, %v: tensor<5x6xf32>) -> tensor<3x6xf32> {
  %0 = nn.einsum %q, %k {equation = "qd,kd->qk"} : tensor<3x5xf32>
  %1 = nn.softmax %0 {over = [0]} : tensor<3x5xf32>
  %2 = nn.einsum %1, %v {equation = "qk,ke->qe"} : tensor<3x6xf32>
  return %2 : tensor<3x6xf32>
}

// CHECK-LABEL: @einsums_that_sum_the_queries(
// CHECK-NEXT: nn.einsum %q, %k {equation = "qd,kd->qk"}
// CHECK-NEXT: nn.softmax {{.*}} {over = [1]}
// CHECK-NEXT: nn.einsum {{.*}}, %v {equation = "qk,qe->ke"}
// CHECK-NEXT: return
func.func @einsums_that_sum_the_queries(%q: tensor<3x4xf32>, %k: tensor<3x4xf32>, %v: tensor<3x6xf32>) -> tensor<3x6xf32> {
  %0 = nn.einsum %q, %k {equation = "qd,kd->qk"} : tensor<3x3xf32>
  %1 = nn.softmax %0 {over = [1]} : tensor<3x3xf32>
  %2 = nn.einsum %1, %v {equation = "qk,qe->ke"} : tensor<3x6xf32>
  return %2 : tensor<3x6xf32>
}

// CHECK-LABEL: @uniform_mask(
// CHECK-NEXT: nn.attention %q, %k, %v, {{.*}} {scale = 0.5}
// CHECK-NEXT: return
func.func @uniform_mask(%q: tensor<2x3x4xf32>, %k: tensor<2x5x4xf32>, %v: tensor<2x5x6xf32>) -> tensor<2x3x6xf32> {
  %0 = nn.constant dense<0.0> : tensor<1x3x5xf32>
  %1 = nn.attention %q, %k, %v, %0 {scale = 0.5} : tensor<2x3x6xf32>
  return %1 : tensor<2x3x6xf32>
}

// CHECK-LABEL: @broadcast_mask(
// CHECK-NEXT: nn.attention %q, %k, %v, %m {scale = 0.5}
// CHECK-NEXT: return
func.func @broadcast_mask(%q: tensor<2x3x4xf32>, %k: tensor<2x5x4xf32>, %v: tensor<2x5x6xf32>, %m: tensor<5xf32>) -> tensor<2x3x6xf32> {
  %0 = nn.broadcast %m {shape = [2, 3, 5]} : tensor<2x3x5xf32>
  %1 = nn.attention %q, %k, %v, %0 {scale = 0.5} : tensor<2x3x6xf32>
  return %1 : tensor<2x3x6xf32>
}

// CHECK-LABEL: @grouped_queries(
// CHECK-NEXT: nn.reshape %q {shape = [batch, 2, 3, 3, 4]}
// CHECK-NEXT: nn.reshape %m {shape = [batch, 1, 1, 3, 5]}
// CHECK-NEXT: nn.attention {{.*}}, %k, %v, {{.*}} {scale = 0.5}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, 6, 3, 4]}
// CHECK-NEXT: return
func.func @grouped_queries(%q: tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>>, %k: tensor<?x2x1x5x4xf32, #nn.dims<batch, 2, 1, 5, 4>>, %v: tensor<?x2x1x5x4xf32, #nn.dims<batch, 2, 1, 5, 4>>, %m: tensor<?x1x3x5xf32, #nn.dims<batch, 1, 3, 5>>) -> tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>> {
  %0 = nn.broadcast %k {shape = [batch, 2, 3, 5, 4]} : tensor<?x2x3x5x4xf32, #nn.dims<batch, 2, 3, 5, 4>>
  %1 = nn.reshape %0 {shape = [batch, 6, 5, 4]} : tensor<?x6x5x4xf32, #nn.dims<batch, 6, 5, 4>>
  %2 = nn.broadcast %v {shape = [batch, 2, 3, 5, 4]} : tensor<?x2x3x5x4xf32, #nn.dims<batch, 2, 3, 5, 4>>
  %3 = nn.reshape %2 {shape = [batch, 6, 5, 4]} : tensor<?x6x5x4xf32, #nn.dims<batch, 6, 5, 4>>
  %4 = nn.attention %q, %1, %3, %m {scale = 0.5} : tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>>
  return %4 : tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>>
}

// CHECK-LABEL: @heads_tiled_not_grouped(
// CHECK-NEXT: nn.broadcast %k {shape = [batch, 2, 3, 5, 4]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, 6, 5, 4]}
// CHECK-NEXT: nn.broadcast %v {shape = [batch, 2, 3, 5, 4]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, 6, 5, 4]}
// CHECK-NEXT: nn.attention %q, {{.*}} {scale = 0.5}
// CHECK-NEXT: return
func.func @heads_tiled_not_grouped(%q: tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>>, %k: tensor<?x1x3x5x4xf32, #nn.dims<batch, 1, 3, 5, 4>>, %v: tensor<?x1x3x5x4xf32, #nn.dims<batch, 1, 3, 5, 4>>) -> tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>> {
  %0 = nn.broadcast %k {shape = [batch, 2, 3, 5, 4]} : tensor<?x2x3x5x4xf32, #nn.dims<batch, 2, 3, 5, 4>>
  %1 = nn.reshape %0 {shape = [batch, 6, 5, 4]} : tensor<?x6x5x4xf32, #nn.dims<batch, 6, 5, 4>>
  %2 = nn.broadcast %v {shape = [batch, 2, 3, 5, 4]} : tensor<?x2x3x5x4xf32, #nn.dims<batch, 2, 3, 5, 4>>
  %3 = nn.reshape %2 {shape = [batch, 6, 5, 4]} : tensor<?x6x5x4xf32, #nn.dims<batch, 6, 5, 4>>
  %4 = nn.constant dense<0.0> : tensor<f32>
  %5 = nn.attention %q, %1, %3, %4 {scale = 0.5} : tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>>
  return %5 : tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>>
}

// CHECK-LABEL: @mask_per_head(
// CHECK-NEXT: nn.broadcast %k {shape = [batch, 2, 3, 5, 4]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, 6, 5, 4]}
// CHECK-NEXT: nn.broadcast %v {shape = [batch, 2, 3, 5, 4]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, 6, 5, 4]}
// CHECK-NEXT: nn.attention %q, {{.*}}, %m {scale = 0.5}
// CHECK-NEXT: return
func.func @mask_per_head(%q: tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>>, %k: tensor<?x2x1x5x4xf32, #nn.dims<batch, 2, 1, 5, 4>>, %v: tensor<?x2x1x5x4xf32, #nn.dims<batch, 2, 1, 5, 4>>, %m: tensor<6x3x5xf32>) -> tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>> {
  %0 = nn.broadcast %k {shape = [batch, 2, 3, 5, 4]} : tensor<?x2x3x5x4xf32, #nn.dims<batch, 2, 3, 5, 4>>
  %1 = nn.reshape %0 {shape = [batch, 6, 5, 4]} : tensor<?x6x5x4xf32, #nn.dims<batch, 6, 5, 4>>
  %2 = nn.broadcast %v {shape = [batch, 2, 3, 5, 4]} : tensor<?x2x3x5x4xf32, #nn.dims<batch, 2, 3, 5, 4>>
  %3 = nn.reshape %2 {shape = [batch, 6, 5, 4]} : tensor<?x6x5x4xf32, #nn.dims<batch, 6, 5, 4>>
  %4 = nn.attention %q, %1, %3, %m {scale = 0.5} : tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>>
  return %4 : tensor<?x6x3x4xf32, #nn.dims<batch, 6, 3, 4>>
}

// CHECK-LABEL: @mask_by_selecting_hides_nan(
// CHECK-NEXT: nn.select %keep, %x,
// CHECK-NEXT: nn.softmax {{.*}} {over = [1]}
// CHECK-NEXT: return
func.func @mask_by_selecting_hides_nan(%x: tensor<3x5xf32>, %keep: tensor<3x5xi1>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<0xFF800000> : tensor<f32>
  %1 = nn.select %keep, %x, %0 : tensor<3x5xf32>
  %2 = nn.softmax %1 {over = [1]} : tensor<3x5xf32>
  return %2 : tensor<3x5xf32>
}

// CHECK-LABEL: @a_rebuilt_attention_still_hides(
// CHECK: nn.attention {{.*}}, %k, %v, %m {scale = 0.5, hides = true}
func.func @a_rebuilt_attention_still_hides(%q: tensor<6x3x4xf32>, %k: tensor<2x1x5x4xf32>, %v: tensor<2x1x5x4xf32>, %m: tensor<1x5xf32>) -> tensor<6x3x4xf32> {
  %0 = nn.broadcast %k {shape = [2, 3, 5, 4]} : tensor<2x3x5x4xf32>
  %1 = nn.reshape %0 {shape = [6, 5, 4]} : tensor<6x5x4xf32>
  %2 = nn.broadcast %v {shape = [2, 3, 5, 4]} : tensor<2x3x5x4xf32>
  %3 = nn.reshape %2 {shape = [6, 5, 4]} : tensor<6x5x4xf32>
  %4 = nn.broadcast %m {shape = [3, 5]} : tensor<3x5xf32>
  %5 = nn.attention %q, %1, %3, %4 {scale = 0.5, hides = true} : tensor<6x3x4xf32>
  return %5 : tensor<6x3x4xf32>
}

// CHECK-LABEL: @operands_swapped(
// CHECK: nn.attention {{.*}} {scale = 0.5} : tensor<2x3x6xf32>
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: return
func.func @operands_swapped(%q: tensor<3x2x4xf32>, %k: tensor<5x2x4xf32>, %v: tensor<5x2x6xf32>, %m: tensor<3x5xf32>) -> tensor<2x6x3xf32> {
  %0 = nn.einsum %k, %q {equation = "khd,qhd->hkq"} : tensor<2x5x3xf32>
  %1 = nn.transpose %0 {perm = [0, 2, 1]} : tensor<2x3x5xf32>
  %2 = nn.constant dense<0.5> : tensor<f32>
  %3 = nn.mul %1, %2 : tensor<2x3x5xf32>
  %4 = nn.add %3, %m : tensor<2x3x5xf32>
  %5 = nn.softmax %4 {over = [2]} : tensor<2x3x5xf32>
  %6 = nn.einsum %v, %5 {equation = "khd,hqk->hdq"} : tensor<2x6x3xf32>
  return %6 : tensor<2x6x3xf32>
}

// CHECK-LABEL: @values_summed_over_the_queries(
// CHECK-NOT: nn.attention
// CHECK: return
func.func @values_summed_over_the_queries(%q: tensor<3x4xf32>, %k: tensor<3x4xf32>, %v: tensor<3x6xf32>) -> tensor<6x3xf32> {
  %0 = nn.einsum %q, %k {equation = "qd,kd->qk"} : tensor<3x3xf32>
  %1 = nn.softmax %0 {over = [1]} : tensor<3x3xf32>
  %2 = nn.einsum %v, %1 {equation = "qd,qk->dk"} : tensor<6x3xf32>
  return %2 : tensor<6x3xf32>
}
