// RUN: nnopt-opt %s -p 'nn-declutter{fast-math=true check=true}' | %without_constants | filecheck %s

// CHECK-LABEL: @times_zero(
// CHECK-NEXT: nn.broadcast {{.*}} {shape = [3, 5]}
// CHECK-NEXT: return
func.func @times_zero(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.mul %x, %0 : tensor<3x5xf32>
  return %1 : tensor<3x5xf32>
}

// CHECK-LABEL: @minus_itself(
// CHECK-NEXT: nn.broadcast {{.*}} {shape = [n]}
// CHECK-NEXT: return
func.func @minus_itself(%x: tensor<?xf32, #nn.dims<n>>) -> tensor<?xf32, #nn.dims<n>> {
  %0 = nn.sub %x, %x : tensor<?xf32, #nn.dims<n>>
  return %0 : tensor<?xf32, #nn.dims<n>>
}

// CHECK-LABEL: @exp_of_log(
// CHECK-NEXT: return %x
func.func @exp_of_log(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.log %x : tensor<3x5xf32>
  %1 = nn.exp %0 : tensor<3x5xf32>
  return %1 : tensor<3x5xf32>
}

// CHECK-LABEL: @unshifted_softmax(
// CHECK-NEXT: nn.softmax %x {over = [1]}
// CHECK-NEXT: return
func.func @unshifted_softmax(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %0 = nn.exp %x : tensor<3x5xf32>
  %1 = nn.reduce_sum %0 {over = [1]} : tensor<3x1xf32>
  %2 = nn.div %0, %1 : tensor<3x5xf32>
  return %2 : tensor<3x5xf32>
}

// CHECK-LABEL: @mask_by_selecting(
// CHECK-NEXT: nn.select %drop,
// CHECK-NEXT: nn.transpose %k {perm = [1, 0]}
// CHECK-NEXT: nn.attention %q, {{.*}}, %v, {{.*}} {scale = 1.0}
// CHECK-NEXT: return
func.func @mask_by_selecting(%q: tensor<3x4xf32>, %k: tensor<4x5xf32>, %v: tensor<5x6xf32>, %drop: tensor<3x5xi1>) -> tensor<3x6xf32> {
  %0 = nn.constant dense<0xFF800000> : tensor<f32>
  %1 = nn.matmul %q, %k : tensor<3x5xf32>
  %2 = nn.select %drop, %0, %1 : tensor<3x5xf32>
  %3 = nn.softmax %2 {over = [1]} : tensor<3x5xf32>
  %4 = nn.matmul %3, %v : tensor<3x6xf32>
  return %4 : tensor<3x6xf32>
}

// CHECK-LABEL: @selecting_an_ordinary_score(
// CHECK-NEXT: nn.select %keep, %x,
// CHECK-NEXT: nn.softmax {{.*}} {over = [1]}
// CHECK-NEXT: return
func.func @selecting_an_ordinary_score(%x: tensor<3x5xf32>, %keep: tensor<3x5xi1>) -> tensor<3x5xf32> {
  %0 = nn.constant dense<-2.0> : tensor<f32>
  %1 = nn.select %keep, %x, %0 : tensor<3x5xf32>
  %2 = nn.softmax %1 {over = [1]} : tensor<3x5xf32>
  return %2 : tensor<3x5xf32>
}

// CHECK-LABEL: @root_of_square(
// CHECK-NEXT: nn.abs %x
// CHECK-NEXT: return
func.func @root_of_square(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.mul %x, %x : tensor<5xf32>
  %1 = nn.sqrt %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}
