// RUN: nnopt-opt %s -p 'nn-simplify{check=true}' --elide-constants | %without_constants | filecheck %s

// CHECK-LABEL: @adding_a_negation(
// CHECK-NEXT: nn.sub %x, %y
// CHECK-NEXT: return
func.func @adding_a_negation(%x: tensor<5xf32>, %y: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.neg %y : tensor<5xf32>
  %1 = nn.add %0, %x : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @subtracting_a_negation(
// CHECK-NEXT: nn.add %x, %y
// CHECK-NEXT: return
func.func @subtracting_a_negation(%x: tensor<5xf32>, %y: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.constant dense<-1.0> : tensor<f32>
  %1 = nn.mul %y, %0 : tensor<5xf32>
  %2 = nn.sub %x, %1 : tensor<5xf32>
  return %2 : tensor<5xf32>
}

// CHECK-LABEL: @negated_difference(
// CHECK-NEXT: nn.sub %y, %x
// CHECK-NEXT: return
func.func @negated_difference(%x: tensor<5xf32>, %y: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.sub %x, %y : tensor<5xf32>
  %1 = nn.neg %0 : tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @two_signs(
// CHECK-NEXT: nn.div %x, %y
// CHECK-NEXT: return
func.func @two_signs(%x: tensor<5xf32>, %y: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.neg %x : tensor<5xf32>
  %1 = nn.neg %y : tensor<5xf32>
  %2 = nn.div %0, %1 : tensor<5xf32>
  return %2 : tensor<5xf32>
}

// CHECK-LABEL: @mirrored_minimum(
// CHECK-NEXT: nn.max %x, %y
// CHECK-NEXT: return
func.func @mirrored_minimum(%x: tensor<5xf32>, %y: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.neg %x : tensor<5xf32>
  %1 = nn.neg %y : tensor<5xf32>
  %2 = nn.min %0, %1 : tensor<5xf32>
  %3 = nn.neg %2 : tensor<5xf32>
  return %3 : tensor<5xf32>
}

// CHECK-LABEL: @even_function(
// CHECK-NEXT: nn.cos %x
// CHECK-NEXT: return
func.func @even_function(%x: tensor<5xf32>) -> tensor<5xf32> {
  %0 = nn.abs %x : tensor<5xf32>
  %1 = nn.neg %0 : tensor<5xf32>
  %2 = nn.cos %1 : tensor<5xf32>
  return %2 : tensor<5xf32>
}

// CHECK-LABEL: @signs_that_wrap(
// CHECK-NEXT: nn.neg %x
// CHECK-NEXT: nn.neg %y
// CHECK-NEXT: nn.div
// CHECK-NEXT: nn.neg %x
// CHECK-NEXT: nn.neg %y
// CHECK-NEXT: nn.min
// CHECK-NEXT: nn.neg
// CHECK-NEXT: nn.neg %x
// CHECK-NEXT: return
func.func @signs_that_wrap(%x: tensor<5xui8>, %y: tensor<5xui8>) -> (tensor<5xui8>, tensor<5xui8>, tensor<5xui8>) {
  %0 = nn.neg %x : tensor<5xui8>
  %1 = nn.neg %y : tensor<5xui8>
  %2 = nn.div %0, %1 : tensor<5xui8>
  %3 = nn.neg %x : tensor<5xui8>
  %4 = nn.neg %y : tensor<5xui8>
  %5 = nn.min %3, %4 : tensor<5xui8>
  %6 = nn.neg %5 : tensor<5xui8>
  %7 = nn.neg %x : tensor<5xui8>
  %8 = nn.abs %7 : tensor<5xui8>
  return %2, %6, %8 : tensor<5xui8>, tensor<5xui8>, tensor<5xui8>
}
