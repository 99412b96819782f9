// RUN: nnopt-opt %s -p 'nn-simplify{check=true}' --elide-constants | %without_constants | filecheck %s

// CHECK-LABEL: @rounded_twice(
// CHECK-NEXT: nn.floor %x
// CHECK-NEXT: return
func.func @rounded_twice(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.floor %x : tensor<5xf32>
  %1 = nn.ceil %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @sign_of_a_sign(
// CHECK-NEXT: nn.lt {{.*}}, %x
// CHECK-NEXT: nn.lt %x,
// CHECK-NEXT: nn.select {{.*}}, %x
// CHECK-NEXT: nn.select
// CHECK-NEXT: return
func.func @sign_of_a_sign(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.constant dense<0.0> : tensor<f32>
  %1 = nn.constant dense<0.0> : tensor<f32>
  %2 = nn.lt %1, %x : tensor<5xi1>
  %3 = nn.constant dense<1.0> : tensor<f32>
  %4 = nn.constant dense<0.0> : tensor<f32>
  %5 = nn.lt %x, %4 : tensor<5xi1>
  %6 = nn.constant dense<-1.0> : tensor<f32>
  %7 = nn.select %5, %6, %x : tensor<5xf32>
  %8 = nn.select %2, %3, %7 : tensor<5xf32>
  %9 = nn.lt %0, %8 : tensor<5xi1>
  %10 = nn.constant dense<1.0> : tensor<f32>
  %11 = nn.constant dense<0.0> : tensor<f32>
  %12 = nn.lt %8, %11 : tensor<5xi1>
  %13 = nn.constant dense<-1.0> : tensor<f32>
  %14 = nn.select %12, %13, %8 : tensor<5xf32>
  %15 = nn.select %9, %10, %14 : tensor<5xf32>
  return %15 : tensor<5xf32>
}

// CHECK-LABEL: @rounded_integer(
// CHECK-NEXT: nn.cast %x {dtype = f32}
// CHECK-NEXT: return
func.func @rounded_integer(%x: tensor<5xi32>) -> tensor<5xf32> {
  %0 = nn.cast %x {dtype = f32} : tensor<5xf32>
  %1 = nn.floor %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @rounded_double(
// CHECK-NEXT: nn.cast %x {dtype = f32}
// CHECK-NEXT: nn.floor
// CHECK-NEXT: return
func.func @rounded_double(%x: tensor<5xf64>) -> tensor<5xf32> {
  %0 = nn.cast %x {dtype = f32} : tensor<5xf32>
  %1 = nn.floor %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @twins(
// CHECK-NEXT: return %x
func.func @twins(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.max %x, %x : tensor<5xf32>
  return %0 : tensor<5xf32>
}

// CHECK-LABEL: @bounded_twice_by_one(
// CHECK-NEXT: nn.min %x, %y
// CHECK-NEXT: return
func.func @bounded_twice_by_one(%x: tensor<5xf32>, %y: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.min %x, %y : tensor<5xf32>
  %1 = nn.min %y, %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @uniform_bits(
// CHECK-NEXT: nn.not %x
// CHECK-NEXT: nn.broadcast {{.*}} {shape = [5]}
// CHECK-NEXT: nn.and %x,
// CHECK-NEXT: return %x,
func.func @uniform_bits(%x: tensor<5xi32>) -> (tensor<5xi32>, tensor<5xi32>, tensor<5xi32>, tensor<5xi32>) {
  %0 = nn.constant dense<-1> : tensor<i32>
  %1 = nn.and %x, %0 : tensor<5xi32>
  %2 = nn.constant dense<-1> : tensor<i32>
  %3 = nn.xor %x, %2 : tensor<5xi32>
  %4 = nn.constant dense<-1> : tensor<i32>
  %5 = nn.or %x, %4 : tensor<5xi32>
  %6 = nn.constant dense<1> : tensor<i32>
  %7 = nn.and %x, %6 : tensor<5xi32>
  return %1, %3, %5, %7 : tensor<5xi32>, tensor<5xi32>, tensor<5xi32>, tensor<5xi32>
}

// The condition still widens the result.
// CHECK-LABEL: @idle_choice(
// CHECK-NEXT: nn.broadcast %x {shape = [2, 5]}
// CHECK-NEXT: return
func.func @idle_choice(%c: tensor<2x5xi1>, %x: tensor<5xf32>) -> tensor<2x5xf32> {
  %0 = nn.select %c, %x, %x : tensor<2x5xf32>
  return %0 : tensor<2x5xf32>
}

// No position is negative, but one is below 1.
// CHECK-LABEL: @positions(
// CHECK: %[[ALL:.*]] = nn.broadcast
// CHECK: %[[SOME:.*]] = nn.le
// CHECK-NEXT: return %[[ALL]], %[[SOME]]
func.func @positions() -> (tensor<5xi1>, tensor<5xi1>) {
  %0 = nn.iota {size = 5} : tensor<5xi64>
  %1 = nn.constant dense<0> : tensor<i64>
  %2 = nn.le %1, %0 : tensor<5xi1>
  %3 = nn.constant dense<1> : tensor<i64>
  %4 = nn.le %3, %0 : tensor<5xi1>
  return %2, %4 : tensor<5xi1>, tensor<5xi1>
}
