// RUN: nnopt-opt %s -p 'nn-div-to-mul{check=true}' --elide-constants | filecheck %s

// CHECK-LABEL: @reciprocal(
// CHECK-NEXT: nn.constant dense<[0.5, -0.25, 2.0]> : tensor<3xf32>
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: return
func.func @reciprocal(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = nn.constant dense<[2.0, -4.0, 0.5]> : tensor<3xf32>
  %1 = nn.div %x, %0 : tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @inverted_before_the_broadcast(
// CHECK-NEXT: nn.constant dense<[0.5, -0.25, 2.0]> : tensor<3xf32>
// CHECK-NEXT: nn.mul %x,
// CHECK-NEXT: return
func.func @inverted_before_the_broadcast(%x: tensor<?x3xf32, #nn.dims<n, 3>>) -> tensor<?x3xf32, #nn.dims<n, 3>> {
  %0 = nn.constant dense<[2.0, -4.0, 0.5]> : tensor<3xf32>
  %1 = nn.broadcast %0 {shape = [n, 3]} : tensor<?x3xf32, #nn.dims<n, 3>>
  %2 = nn.div %x, %1 : tensor<?x3xf32, #nn.dims<n, 3>>
  return %2 : tensor<?x3xf32, #nn.dims<n, 3>>
}

// CHECK-LABEL: @integers(
// CHECK-NEXT: nn.constant dense<2> : tensor<i32>
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: return
func.func @integers(%x: tensor<3xi32>) -> tensor<3xi32> {
  %0 = nn.constant dense<2> : tensor<i32>
  %1 = nn.div %x, %0 : tensor<3xi32>
  return %1 : tensor<3xi32>
}

// CHECK-LABEL: @infinite_reciprocal(
// CHECK-NEXT: nn.constant dense<[2.0, 0.0]> : tensor<2xf32>
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: nn.constant dense<1.0e-39> : tensor<f32>
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: return
func.func @infinite_reciprocal(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = nn.constant dense<[2.0, 0.0]> : tensor<2xf32>
  %1 = nn.div %x, %0 : tensor<2xf32>
  %2 = nn.constant dense<1.0e-39> : tensor<f32>
  %3 = nn.div %x, %2 : tensor<2xf32>
  return %1, %3 : tensor<2xf32>, tensor<2xf32>
}

// CHECK-LABEL: @subnormal_reciprocal(
// CHECK-NEXT: nn.constant dense<3.0e+38> : tensor<f32>
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: nn.constant dense<30000.0> : tensor<f16>
// CHECK-NEXT: nn.div %h,
// CHECK-NEXT: return
func.func @subnormal_reciprocal(%x: tensor<2xf32>, %h: tensor<2xf16>) -> (tensor<2xf32>, tensor<2xf16>) {
  %0 = nn.constant dense<3.0e+38> : tensor<f32>
  %1 = nn.div %x, %0 : tensor<2xf32>
  %2 = nn.constant dense<30000.0> : tensor<f16>
  %3 = nn.div %h, %2 : tensor<2xf16>
  return %1, %3 : tensor<2xf32>, tensor<2xf16>
}

// 41 * (1 / 41) is just below 1.
// CHECK-LABEL: @quotient_is_rounded(
// CHECK-NEXT: nn.constant dense<41.0> : tensor<f32>
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: nn.floor
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: nn.cast {{.*}} {dtype = i32}
// CHECK-NEXT: return
func.func @quotient_is_rounded(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xi32>) {
  %0 = nn.constant dense<41.0> : tensor<f32>
  %1 = nn.div %x, %0 : tensor<3xf32>
  %2 = nn.floor %1 : tensor<3xf32>
  %3 = nn.div %x, %0 : tensor<3xf32>
  %4 = nn.cast %3 {dtype = i32} : tensor<3xi32>
  return %2, %4 : tensor<3xf32>, tensor<3xi32>
}

// CHECK-LABEL: @large_shared_divisor(
// CHECK-NEXT: nn.constant dense<0.5> : tensor<1025x1024xf32>
// CHECK-NEXT: nn.div %x,
// CHECK-NEXT: return
func.func @large_shared_divisor(%x: tensor<1025x1024xf32>) -> (tensor<1025x1024xf32>, tensor<1025x1024xf32>) {
  %0 = nn.constant dense<0.5> : tensor<1025x1024xf32>
  %1 = nn.div %x, %0 : tensor<1025x1024xf32>
  return %1, %0 : tensor<1025x1024xf32>, tensor<1025x1024xf32>
}
