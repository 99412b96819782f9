// RUN: nnopt-opt %s -p 'nn-push-slice-up{check=true},nn-simplify{check=true}' --elide-constants | %without_constants | filecheck %s

// CHECK-LABEL: @cropped_again(
// CHECK-NEXT: return %x
func.func @cropped_again(%x: tensor<?xf32, #nn.dims<n>>) -> (tensor<?xf32, #nn.dims<n>>) {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [2], high = [3]} : tensor<?xf32, #nn.dims<n + 5>>
  %2 = nn.slice %1 {axis = 0, start = 2, size = n} : tensor<?xf32, #nn.dims<n>>
  return %2 : tensor<?xf32, #nn.dims<n>>
}

// CHECK-LABEL: @partly_cropped(
// CHECK-NEXT: nn.slice %x {axis = 0, start = 0, size = 3}
// CHECK-NEXT: nn.pad {{.*}} {low = [1], high = [0]}
// CHECK-NEXT: return
func.func @partly_cropped(%x: tensor<5xf32>) -> tensor<4xf32> {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [2], high = [3]} : tensor<10xf32>
  %2 = nn.slice %1 {axis = 0, start = 1, size = 4} : tensor<4xf32>
  return %2 : tensor<4xf32>
}

// CHECK-LABEL: @only_the_padding(
// CHECK-NEXT: nn.pad %x, {{.*}} {low = [2], high = [3]}
// CHECK-NEXT: nn.slice {{.*}} {axis = 0, start = 0, size = 2}
// CHECK-NEXT: return
func.func @only_the_padding(%x: tensor<5xf32>) -> tensor<2xf32> {
  %0 = nn.constant dense<1.0> : tensor<f32>
  %1 = nn.pad %x, %0 {low = [2], high = [3]} : tensor<10xf32>
  %2 = nn.slice %1 {axis = 0, start = 0, size = 2} : tensor<2xf32>
  return %2 : tensor<2xf32>
}
