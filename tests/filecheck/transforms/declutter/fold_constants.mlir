// RUN: nnopt-opt %s -p 'nn-fold-constants{check=true}' --elide-constants | filecheck %s

// CHECK-LABEL: @any_depth(
// CHECK-NEXT: nn.constant dense<[3.5, -6.5]> : tensor<2xf32>
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: return
func.func @any_depth(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = nn.constant dense<[[1.0, 2.0], [3.0, -4.0]]> : tensor<2x2xf32>
  %1 = nn.constant dense<1.0> : tensor<f32>
  %2 = nn.add %0, %1 : tensor<2x2xf32>
  %3 = nn.constant dense<2.0> : tensor<f32>
  %4 = nn.mul %2, %3 : tensor<2x2xf32>
  %5 = nn.constant dense<3.0> : tensor<f32>
  %6 = nn.sub %4, %5 : tensor<2x2xf32>
  %7 = nn.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %8 = nn.matmul %6, %7 : tensor<2xf32>
  %9 = nn.constant dense<2.0> : tensor<f32>
  %10 = nn.div %8, %9 : tensor<2xf32>
  %11 = nn.add %x, %10 : tensor<2xf32>
  return %11 : tensor<2xf32>
}

// A detour through floats would lose the last digit, and a shift would round -3.5 down.
// CHECK-LABEL: @integers_fold_exactly(
// CHECK-NEXT: nn.constant dense<[1152921504606846977, -3]> : tensor<2xi64>
// CHECK-NEXT: return
func.func @integers_fold_exactly() -> tensor<2xi64> {
  %0 = nn.constant dense<[1152921504606846977, -7]> : tensor<2xi64>
  %1 = nn.constant dense<[1, 2]> : tensor<2xi64>
  %2 = nn.div %0, %1 : tensor<2xi64>
  return %2 : tensor<2xi64>
}

// CHECK-LABEL: @own_dtype(
// CHECK-NEXT: nn.constant dense<-56> : tensor<1xi8>
// CHECK-NEXT: return
func.func @own_dtype() -> tensor<1xi8> {
  %0 = nn.constant dense<100> : tensor<1xi8>
  %1 = nn.constant dense<100> : tensor<1xi8>
  %2 = nn.add %0, %1 : tensor<1xi8>
  return %2 : tensor<1xi8>
}

// CHECK-LABEL: @iota(
// CHECK-NEXT: nn.constant dense<[0, 1, 2]> : tensor<3xi64>
// CHECK-NEXT: return
func.func @iota() -> tensor<3xi64> {
  %0 = nn.iota {size = 3} : tensor<3xi64>
  return %0 : tensor<3xi64>
}

// CHECK-LABEL: @open_iota(
// CHECK-NEXT: nn.iota {size = n}
// CHECK-NEXT: return
func.func @open_iota(%x: tensor<?xf32, #nn.dims<n>>) -> tensor<?xi64, #nn.dims<n>> {
  %0 = nn.iota {size = n} : tensor<?xi64, #nn.dims<n>>
  return %0 : tensor<?xi64, #nn.dims<n>>
}

// CHECK-LABEL: @broadcast_stays_lazy(
// CHECK-NEXT: nn.constant dense<[1.0, 2.0]> : tensor<2xf32>
// CHECK-NEXT: nn.broadcast {{.*}} {shape = [3, 2]}
// CHECK-NEXT: return
func.func @broadcast_stays_lazy() -> tensor<3x2xf32> {
  %0 = nn.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %1 = nn.broadcast %0 {shape = [3, 2]} : tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// CHECK-LABEL: @through_a_broadcast(
// CHECK-NEXT: nn.constant dense<[7.0, 7.0, 1.0]> : tensor<3xf32>
// CHECK-NEXT: return
func.func @through_a_broadcast() -> tensor<3xf32> {
  %0 = nn.constant dense<7.0> : tensor<f32>
  %1 = nn.broadcast %0 {shape = [2]} : tensor<2xf32>
  %2 = nn.constant dense<1.0> : tensor<1xf32>
  %3 = nn.concat %1, %2 {axis = 0} : tensor<3xf32>
  return %3 : tensor<3xf32>
}

// 4.4 MB from two small operands.
// CHECK-LABEL: @result_too_large(
// CHECK-NEXT: nn.constant dense<2.0> : tensor<f32>
// CHECK-NEXT: nn.broadcast {{.*}} {shape = [1100, 1]}
// CHECK-NEXT: nn.constant dense<3.0> : tensor<f32>
// CHECK-NEXT: nn.broadcast {{.*}} {shape = [1, 1000]}
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @result_too_large() -> tensor<1100x1000xf32> {
  %0 = nn.constant dense<2.0> : tensor<f32>
  %1 = nn.broadcast %0 {shape = [1100, 1]} : tensor<1100x1xf32>
  %2 = nn.constant dense<3.0> : tensor<f32>
  %3 = nn.broadcast %2 {shape = [1, 1000]} : tensor<1x1000xf32>
  %4 = nn.mul %1, %3 : tensor<1100x1000xf32>
  return %4 : tensor<1100x1000xf32>
}

// That is an error of the call, and none if it stands in a branch that is not taken.
// CHECK-LABEL: @index_out_of_range(
// CHECK-NEXT: nn.constant dense<[1.0, 2.0]> : tensor<2xf32>
// CHECK-NEXT: nn.constant dense<5> : tensor<1xi64>
// CHECK-NEXT: nn.gather {{.*}} {axis = 0}
// CHECK-NEXT: return
func.func @index_out_of_range() -> tensor<1xf32> {
  %0 = nn.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %1 = nn.constant dense<5> : tensor<1xi64>
  %2 = nn.gather %0, %1 {axis = 0} : tensor<1xf32>
  return %2 : tensor<1xf32>
}

// CHECK-LABEL: @equal_constants_are_shared(
// CHECK-NEXT: nn.constant dense<[1.0, 2.0]> : tensor<2xf32>
// CHECK-NEXT: nn.add %x,
// CHECK-NEXT: nn.mul
// CHECK-NEXT: return
func.func @equal_constants_are_shared(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = nn.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %1 = nn.add %x, %0 : tensor<2xf32>
  %2 = nn.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %3 = nn.mul %1, %2 : tensor<2xf32>
  return %3 : tensor<2xf32>
}

// CHECK-LABEL: @zeros_of_two_signs_differ(
// CHECK-NEXT: nn.constant dense<0.0> : tensor<f32>
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: nn.constant dense<-0.0> : tensor<f32>
// CHECK-NEXT: nn.add
// CHECK-NEXT: return
func.func @zeros_of_two_signs_differ(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.div %x, %0 : tensor<2xf32>
  %2 = nn.constant dense<-0.0> : tensor<f32>
  %3 = nn.add %1, %2 : tensor<2xf32>
  return %3 : tensor<2xf32>
}

// CHECK-LABEL: @inside_regions(
// CHECK-NEXT: nn.if %c, %x ({
// CHECK-NEXT: ^bb
// CHECK-NEXT: nn.constant dense<2.0> : tensor<f32>
// CHECK-NEXT: nn.add
// CHECK-NEXT: nn.yield
// CHECK-NEXT: }, {
// CHECK-NEXT: ^bb
// CHECK-NEXT: nn.constant dense<-2.0> : tensor<f32>
// CHECK-NEXT: nn.mul
// CHECK-NEXT: nn.yield
// CHECK-NEXT: })
// CHECK-NEXT: return
func.func @inside_regions(%c: tensor<i1>, %x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = nn.if %c, %x ({
  ^bb0(%1: tensor<2xf32>):
    %2 = nn.constant dense<1.0> : tensor<f32>
    %3 = nn.constant dense<2.0> : tensor<f32>
    %4 = nn.mul %2, %3 : tensor<f32>
    %5 = nn.add %1, %4 : tensor<2xf32>
    nn.yield %5
  }, {
  ^bb0(%6: tensor<2xf32>):
    %7 = nn.constant dense<3.0> : tensor<f32>
    %8 = nn.constant dense<5.0> : tensor<f32>
    %9 = nn.sub %7, %8 : tensor<f32>
    %10 = nn.mul %6, %9 : tensor<2xf32>
    nn.yield %10
  }) : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

// A few bytes of text must not cost minutes of folding.
// CHECK-LABEL: @too_much_work
// CHECK: nn.reduce_sum
func.func @too_much_work() -> tensor<1xf32> {
  %0 = nn.constant dense<1.0> : tensor<10000000000xf32>
  %1 = nn.reduce_sum %0 {over = [0]} : tensor<1xf32>
  return %1 : tensor<1xf32>
}
