// RUN: nnopt-opt %s -p 'nn-declutter{check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @transformer_layer(
// CHECK-NEXT: nn.layer_norm %x {over = [2], epsilon = 9.9999{{[0-9]*}}e-06}
// CHECK-NEXT: nn.einsum {{.*}} {equation = "amk,kn->amn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.einsum {{.*}} {equation = "amk,kn->amn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.einsum {{.*}} {equation = "amk,kn->amn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, length, 2, 2]}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [0, 2, 1, 3]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, length, 2, 2]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, length, 2, 2]}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [0, 2, 1, 3]}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [0, 2, 1, 3]}
// CHECK-NEXT: nn.attention {{.*}} {scale = 0.6400{{[0-9]*}}}
// CHECK-NEXT: nn.transpose {{.*}} {perm = [0, 2, 1, 3]}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, length, 4]}
// CHECK-NEXT: nn.einsum {{.*}} {equation = "amk,kn->amn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: return
func.func @transformer_layer(%x: tensor<?x?x4xf32, #nn.dims<batch, length, 4>>) -> tensor<?x?x4xf32, #nn.dims<batch, length, 4>> {
  %0 = nn.reduce_mean %x {over = [2]} : tensor<?x?x1xf32, #nn.dims<batch, length, 1>>
  %1 = nn.sub %x, %0 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %2 = nn.mul %1, %1 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %3 = nn.reduce_mean %2 {over = [2]} : tensor<?x?x1xf32, #nn.dims<batch, length, 1>>
  %4 = nn.constant dense<1.0e-05> : tensor<f32>
  %5 = nn.add %3, %4 : tensor<?x?x1xf32, #nn.dims<batch, length, 1>>
  %6 = nn.sqrt %5 : tensor<?x?x1xf32, #nn.dims<batch, length, 1>>
  %7 = nn.div %1, %6 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %8 = nn.constant dense<[-3.0, 3.4, 0.6, -0.8]> : tensor<4xf32>
  %9 = nn.mul %7, %8 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %10 = nn.constant dense<[0.4, 1.5, 1.9, 1.7]> : tensor<4xf32>
  %11 = nn.add %9, %10 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %12 = nn.reshape %11 {shape = [batch * length, 4]} : tensor<?x4xf32, #nn.dims<batch * length, 4>>
  %13 = nn.constant dense<[[0.6, 3.03, 0.4, -0.3, -2.4, 1.2, -1.6, 2.53, -0.8, 0.6, 2.8, -3.9], [2.8, 3.3, -1.8, -0.4, 2.7, 2.3, 3.03, 2.53, 2.1, -0.3, 2.8, 0.9], [-2.04, -0.9, 2.4, -2.04, -1.8, -2.3, 0.8, -1.9, -2.9, 3.7, -1.1, 3.3], [1.53, 1.7, -3.2, 1.53, 1.2, 1.6, -2.6, -3.4, -1.2, 1.53, 3.4, 3.9]]> : tensor<4x12xf32>
  %14 = nn.matmul %12, %13 : tensor<?x12xf32, #nn.dims<batch * length, 12>>
  %15 = nn.constant dense<[3.0, -0.3, -1.3, 1.1, -2.5, 0.6, 1.5, -1.2, -3.7, 0.3, -2.7, 1.3]> : tensor<12xf32>
  %16 = nn.add %14, %15 : tensor<?x12xf32, #nn.dims<batch * length, 12>>
  %17 = nn.reshape %16 {shape = [batch, length, 12]} : tensor<?x?x12xf32, #nn.dims<batch, length, 12>>
  %18 = nn.slice %17 {axis = 2, start = 0, size = 4} : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %19 = nn.reshape %18 {shape = [batch, length, 2, 2]} : tensor<?x?x2x2xf32, #nn.dims<batch, length, 2, 2>>
  %20 = nn.transpose %19 {perm = [0, 2, 1, 3]} : tensor<?x2x?x2xf32, #nn.dims<batch, 2, length, 2>>
  %21 = nn.constant dense<0.8> : tensor<f32>
  %22 = nn.mul %20, %21 : tensor<?x2x?x2xf32, #nn.dims<batch, 2, length, 2>>
  %23 = nn.slice %17 {axis = 2, start = 4, size = 4} : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %24 = nn.reshape %23 {shape = [batch, length, 2, 2]} : tensor<?x?x2x2xf32, #nn.dims<batch, length, 2, 2>>
  %25 = nn.transpose %24 {perm = [0, 2, 1, 3]} : tensor<?x2x?x2xf32, #nn.dims<batch, 2, length, 2>>
  %26 = nn.transpose %25 {perm = [0, 1, 3, 2]} : tensor<?x2x2x?xf32, #nn.dims<batch, 2, 2, length>>
  %27 = nn.constant dense<0.8> : tensor<f32>
  %28 = nn.mul %26, %27 : tensor<?x2x2x?xf32, #nn.dims<batch, 2, 2, length>>
  %29 = nn.matmul %22, %28 : tensor<?x2x?x?xf32, #nn.dims<batch, 2, length, length>>
  %30 = nn.softmax %29 {over = [3]} : tensor<?x2x?x?xf32, #nn.dims<batch, 2, length, length>>
  %31 = nn.slice %17 {axis = 2, start = 8, size = 4} : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %32 = nn.reshape %31 {shape = [batch, length, 2, 2]} : tensor<?x?x2x2xf32, #nn.dims<batch, length, 2, 2>>
  %33 = nn.transpose %32 {perm = [0, 2, 1, 3]} : tensor<?x2x?x2xf32, #nn.dims<batch, 2, length, 2>>
  %34 = nn.matmul %30, %33 : tensor<?x2x?x2xf32, #nn.dims<batch, 2, length, 2>>
  %35 = nn.transpose %34 {perm = [0, 2, 1, 3]} : tensor<?x?x2x2xf32, #nn.dims<batch, length, 2, 2>>
  %36 = nn.reshape %35 {shape = [batch * length, 4]} : tensor<?x4xf32, #nn.dims<batch * length, 4>>
  %37 = nn.constant dense<[[3.9, -1.1, -2.3, 1.53], [-3.2, 1.9, -3.1, -3.2], [-3.6, -2.4, 2.2, -2.8], [1.53, -3.04, 1.53, 2.53]]> : tensor<4x4xf32>
  %38 = nn.matmul %36, %37 : tensor<?x4xf32, #nn.dims<batch * length, 4>>
  %39 = nn.constant dense<[2.7, -2.3, -1.3, 0.6]> : tensor<4xf32>
  %40 = nn.add %38, %39 : tensor<?x4xf32, #nn.dims<batch * length, 4>>
  %41 = nn.reshape %40 {shape = [batch, length, 4]} : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %42 = nn.add %x, %41 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  return %42 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
}

// CHECK-LABEL: @classifier_reads_one_token(
// CHECK-NEXT: nn.slice %x {axis = 1, start = 0, size = 1}
// CHECK-NEXT: nn.einsum {{.*}} {equation = "amk,kn->amn"}
// CHECK-NEXT: nn.gelu
// CHECK-NEXT: nn.einsum {{.*}} {equation = "amk,kn->amn"}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.layer_norm {{.*}} {over = [2], epsilon = 9.9999{{[0-9]*}}e-06}
// CHECK-NEXT: nn.reshape {{.*}} {shape = [batch, 4]}
// CHECK-NEXT: return
func.func @classifier_reads_one_token(%x: tensor<?x?x4xf32, #nn.dims<batch, length, 4>>) -> tensor<?x4xf32, #nn.dims<batch, 4>>
    attributes {nn.guards = #nn.guards<[length - 1, "ge"]>} {
  %0 = nn.constant dense<[[-3.4, 2.1, 2.3, 1.1, -1.7, -0.54], [1.6, -2.9, -3.1, 3.3, 2.1, 2.3], [-3.7, -2.6, -2.8, 0.9, 3.7, -2.3], [0.53, 0.9, -3.6, 2.1, 3.2, 1.53]]> : tensor<4x6xf32>
  %1 = nn.matmul %x, %0 : tensor<?x?x6xf32, #nn.dims<batch, length, 6>>
  %2 = nn.gelu %1 : tensor<?x?x6xf32, #nn.dims<batch, length, 6>>
  %3 = nn.constant dense<[[-0.3, 3.8, -1.1, -0.8], [3.03, 2.8, 3.9, -1.1], [-3.2, -2.54, -0.6, -1.2], [3.03, -2.04, 3.9, 1.7], [-3.9, -0.54, 2.2, -2.6], [3.8, 2.8, 2.2, 3.53]]> : tensor<6x4xf32>
  %4 = nn.matmul %2, %3 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %5 = nn.add %x, %4 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %6 = nn.reduce_mean %5 {over = [2]} : tensor<?x?x1xf32, #nn.dims<batch, length, 1>>
  %7 = nn.sub %5, %6 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %8 = nn.mul %7, %7 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %9 = nn.reduce_mean %8 {over = [2]} : tensor<?x?x1xf32, #nn.dims<batch, length, 1>>
  %10 = nn.constant dense<1.0e-05> : tensor<f32>
  %11 = nn.add %9, %10 : tensor<?x?x1xf32, #nn.dims<batch, length, 1>>
  %12 = nn.sqrt %11 : tensor<?x?x1xf32, #nn.dims<batch, length, 1>>
  %13 = nn.div %7, %12 : tensor<?x?x4xf32, #nn.dims<batch, length, 4>>
  %14 = nn.constant dense<0> : tensor<i64>
  %15 = nn.gather %13, %14 {axis = 1} : tensor<?x4xf32, #nn.dims<batch, 4>>
  return %15 : tensor<?x4xf32, #nn.dims<batch, 4>>
}

// CHECK-LABEL: @mobile_block(
// CHECK-NEXT: nn.conv %x, {{.*}} {strides = [2, 2], dilations = [1, 1], low = [0, 0], high = [1, 1], groups = 2}
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.clamp
// CHECK-NEXT: return
func.func @mobile_block(%x: tensor<1x2x4x5xf32>) -> tensor<1x2x2x2xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [0, 0, 0, 0], high = [0, 0, 1, 1]} : tensor<1x2x5x6xf32>
  %2 = nn.constant dense<[[[[-2.54, 1.2, 3.9], [-3.8, -0.54, 1.53], [1.53, -0.9, 2.4]]], [[[-1.54, -2.04, -1.1], [-3.8, -2.7, 2.7], [-0.7, 0.8, 3.6]]]]> : tensor<2x1x3x3xf32>
  %3 = nn.conv %1, %2 {strides = [2, 2], dilations = [1, 1], low = [0, 0], high = [0, 0], groups = 2} : tensor<1x2x2x2xf32>
  %4 = nn.constant dense<[1.1, -1.2]> : tensor<2xf32>
  %5 = nn.constant dense<[2.8, 2.7]> : tensor<2xf32>
  %6 = nn.constant dense<[1.8, 3.7]> : tensor<2xf32>
  %7 = nn.constant dense<[1.4, 0.5]> : tensor<2xf32>
  %8 = nn.batch_norm %3, %4, %5, %6, %7 {epsilon = 0.001} : tensor<1x2x2x2xf32>
  %9 = nn.constant dense<0.0> : tensor<f32>
  %10 = nn.max %8, %9 : tensor<1x2x2x2xf32>
  %11 = nn.constant dense<6.0> : tensor<f32>
  %12 = nn.min %10, %11 : tensor<1x2x2x2xf32>
  return %12 : tensor<1x2x2x2xf32>
}

// CHECK-LABEL: @attention_behind_clutter(
// CHECK-NEXT: nn.transpose %k {perm = [0, 2, 1]}
// CHECK-NEXT: nn.attention %q, {{.*}}, %v, {{.*}} {scale = 1.0}
// CHECK-NEXT: return
func.func @attention_behind_clutter(%q: tensor<2x3x4xf32>, %k: tensor<2x4x5xf32>, %v: tensor<2x5x6xf32>) -> tensor<2x3x6xf32> {
  %0 = nn.matmul %q, %k : tensor<2x3x5xf32>
  %1 = nn.reshape %0 {shape = [6, 5]} : tensor<6x5xf32>
  %2 = nn.reshape %1 {shape = [2, 3, 5]} : tensor<2x3x5xf32>
  %3 = nn.softmax %2 {over = [2]} : tensor<2x3x5xf32>
  %4 = nn.cast %3 {dtype = f32} : tensor<2x3x5xf32>
  %5 = nn.matmul %4, %v : tensor<2x3x6xf32>
  return %5 : tensor<2x3x6xf32>
}

// CHECK-LABEL: @guard_outlives_its_op(
// CHECK-NEXT: nn.slice %x {axis = 0, start = 0, size = 5}
// CHECK-NEXT: nn.concat %y, {{.*}} {axis = 0}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 0, size = 1}
// CHECK-NEXT: return
func.func @guard_outlives_its_op(%x: tensor<?xf32, #nn.dims<n>>, %y: tensor<?xf32, #nn.dims<length>>) -> tensor<1xf32> {
  %0 = nn.slice %x {axis = 0, start = 0, size = 5} : tensor<5xf32>
  %1 = nn.concat %y, %0 {axis = 0} : tensor<?xf32, #nn.dims<length + 5>>
  %2 = nn.slice %1 {axis = 0, start = 0, size = 1} : tensor<1xf32>
  %3 = nn.constant dense<1.0> : tensor<f32>
  %4 = nn.mul %2, %3 : tensor<1xf32>
  return %4 : tensor<1xf32>
}
