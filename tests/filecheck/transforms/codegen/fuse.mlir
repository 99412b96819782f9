// RUN: nnopt-opt %s -p 'nn-fuse{check=true}' | filecheck %s

// A value that others need becomes one more result of the kernel.
// CHECK-LABEL: @residual_and_activation(
// CHECK: %{{.*}}, %{{.*}} = nn.kernel
// CHECK-NEXT: ^bb0
// CHECK-NEXT: nn.einsum
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.relu
// CHECK-NEXT: nn.yield
func.func @residual_and_activation(%x: tensor<3x5xf32>, %w: tensor<5x5xf32>) -> (tensor<3x5xf32>, tensor<3x5xf32>) {
  %0 = nn.einsum %x, %w {equation = "mk,kn->mn"} : tensor<3x5xf32>
  %1 = nn.add %0, %x : tensor<3x5xf32>
  %2 = nn.relu %1 : tensor<3x5xf32>
  return %1, %2 : tensor<3x5xf32>, tensor<3x5xf32>
}

// CHECK-LABEL: @chain_view_and_reduction(
// CHECK: nn.kernel
// CHECK-NEXT: ^bb0
// CHECK-NEXT: nn.transpose
// CHECK-NEXT: nn.exp
// CHECK-NEXT: nn.reduce_sum
// CHECK-NEXT: nn.log
func.func @chain_view_and_reduction(%x: tensor<3x5xf32>) -> tensor<5x1xf32> {
  %0 = nn.transpose %x {perm = [1, 0]} : tensor<5x3xf32>
  %1 = nn.exp %0 : tensor<5x3xf32>
  %2 = nn.reduce_sum %1 {over = [1]} : tensor<5x1xf32>
  %3 = nn.log %2 : tensor<5x1xf32>
  return %3 : tensor<5x1xf32>
}

// A product would compute its operand again for each column.
// CHECK-LABEL: @no_arithmetic_before_a_product(
// CHECK: nn.tanh
// CHECK-NEXT: nn.yield
// CHECK: nn.einsum
func.func @no_arithmetic_before_a_product(%x: tensor<3x5xf32>, %w: tensor<5x7xf32>) -> tensor<3x7xf32> {
  %0 = nn.tanh %x : tensor<3x5xf32>
  %1 = nn.einsum %0, %w {equation = "mk,kn->mn"} : tensor<3x7xf32>
  return %1 : tensor<3x7xf32>
}

// The add needs the second product, which needs the first one's kernel to have finished.
// CHECK-LABEL: @no_cycle(
// CHECK: nn.einsum
// CHECK-NEXT: nn.yield
// CHECK: nn.einsum
// CHECK-NEXT: nn.add
func.func @no_cycle(%x: tensor<3x5xf32>, %w: tensor<5x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.einsum %x, %w {equation = "mk,kn->mn"} : tensor<3x5xf32>
  %1 = nn.einsum %0, %w {equation = "mk,kn->mn"} : tensor<3x5xf32>
  %2 = nn.add %0, %1 : tensor<3x5xf32>
  return %2 : tensor<3x5xf32>
}

// Memory holds the bytes of a quantized residual, and the kernel that adds it makes floats of them.
// CHECK-LABEL: @quantized_residual(
// CHECK: nn.einsum
// CHECK-NEXT: nn.cast {{.*}} {dtype = i8}
// CHECK-NEXT: nn.yield
// CHECK: nn.kernel
// CHECK-NOT: i16
// CHECK: nn.cast {{.*}} {dtype = f32}
// CHECK: nn.einsum
// CHECK-NEXT: nn.add
func.func @quantized_residual(%x: tensor<4x4xf32>, %w: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %zero = nn.constant dense<-3> : tensor<i16>
  %scale = nn.constant dense<0.3> : tensor<f32>
  %0 = nn.einsum %x, %x {equation = "mk,kn->mn"} : tensor<4x4xf32>
  %1 = nn.cast %0 {dtype = i8} : tensor<4x4xi8>
  %2 = nn.cast %1 {dtype = i16} : tensor<4x4xi16>
  %3 = nn.sub %2, %zero : tensor<4x4xi16>
  %4 = nn.cast %3 {dtype = f32} : tensor<4x4xf32>
  %5 = nn.mul %4, %scale : tensor<4x4xf32>
  %6 = nn.einsum %x, %w {equation = "mk,kn->mn"} : tensor<4x4xf32>
  %7 = nn.add %5, %6 : tensor<4x4xf32>
  return %7 : tensor<4x4xf32>
}

// No channel reads another, so the whole loop is one kernel.
// CHECK-LABEL: @independent_channels(
// CHECK-NOT: nn.scan
// CHECK: nn.kernel
// CHECK-NOT: nn.kernel
// CHECK: return
func.func @independent_channels(%start: tensor<5x2xf32>, %x: tensor<3x5x2xf32>) -> (tensor<5x2xf32>, tensor<3x5x1xf32>) {
  %last, %sums = nn.scan %start, %x {length = 3, carried = 1} ({
  ^bb0(%step: tensor<i64>, %state: tensor<5x2xf32>, %rows: tensor<3x5x2xf32>):
    %0 = nn.gather %rows, %step {axis = 0} : tensor<5x2xf32>
    %1 = nn.add %state, %0 : tensor<5x2xf32>
    %2 = nn.reduce_sum %1 {over = [1]} : tensor<5x1xf32>
    nn.yield %1, %2
  }) : tensor<5x2xf32>, tensor<3x5x1xf32>
  return %last, %sums : tensor<5x2xf32>, tensor<3x5x1xf32>
}
