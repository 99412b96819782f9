// RUN: nnopt-opt %s -p 'nn-select{check=true target=avx2}' | %without_constants | filecheck %s

// CHECK-LABEL: @long_reduction(
// CHECK-NEXT: nn.reduce_mean %x {over = [1, 2], staged = true}
// CHECK-NEXT: nn.reduce_mean %x {over = [0, 1]}
func.func @long_reduction(%x: tensor<2x50x60xf32>) -> (tensor<2x1x1xf32>, tensor<1x1x60xf32>) {
  %0 = nn.reduce_mean %x {over = [1, 2]} : tensor<2x1x1xf32>
  %1 = nn.reduce_mean %x {over = [0, 1]} : tensor<1x1x60xf32>
  return %0, %1 : tensor<2x1x1xf32>, tensor<1x1x60xf32>
}

// Winograd's algorithm transforms its filters at compile time.
// CHECK-LABEL: @filter_is_an_input(
// CHECK-NEXT: nn.conv %x, %w {{.*}} channels_last = true}
func.func @filter_is_an_input(%x: tensor<1x6x6x8xf32>, %w: tensor<8x8x3x3xf32>) -> tensor<1x4x4x8xf32> {
  %0 = nn.conv %x, %w {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], channels_last = true, winograd = 4} : tensor<1x4x4x8xf32>
  return %0 : tensor<1x4x4x8xf32>
}

// Of an image of one row, the filter's first and last rows meet only padding. An infinite weight would still count.
// CHECK-LABEL: @one_row(
// CHECK: nn.conv {{.*}} low = [0, 1], high = [0, 1], channels_last = true}
// CHECK: nn.conv {{.*}} low = [1, 1], high = [1, 1], channels_last = true}
func.func @one_row(%x: tensor<1x1x5x1xf32>) -> (tensor<1x1x5x1xf32>, tensor<1x1x5x1xf32>) {
  %w = nn.constant dense<[[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]]]> : tensor<1x1x3x3xf32>
  %0 = nn.conv %x, %w {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1], channels_last = true} : tensor<1x1x5x1xf32>
  %v = nn.constant dense<[[[[inf, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]]]> : tensor<1x1x3x3xf32>
  %1 = nn.conv %x, %v {strides = [1, 1], dilations = [1, 1], low = [1, 1], high = [1, 1], channels_last = true} : tensor<1x1x5x1xf32>
  return %0, %1 : tensor<1x1x5x1xf32>, tensor<1x1x5x1xf32>
}

// CHECK-LABEL: @wide_pool(
// CHECK-NEXT: nn.max_pool %x {strides = [1, 1], dilations = [1, 1], low = [2, 0], high = [2, 0], window = [5, 1]}
// CHECK-NEXT: nn.max_pool %{{.*}} {strides = [1, 1], dilations = [1, 1], low = [0, 2], high = [0, 2], window = [1, 5]}
// CHECK-NEXT: nn.max_pool %x {{.*}} window = [3, 3]}
func.func @wide_pool(%x: tensor<9x9xf32>) -> (tensor<9x9xf32>, tensor<7x7xf32>) {
  %0 = nn.max_pool %x {strides = [1, 1], dilations = [1, 1], low = [2, 2], high = [2, 2], window = [5, 5]} : tensor<9x9xf32>
  %1 = nn.max_pool %x {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0], window = [3, 3]} : tensor<7x7xf32>
  return %0, %1 : tensor<9x9xf32>, tensor<7x7xf32>
}

// AVX2 multiplies bytes exactly only by weights of 7 bits.
// CHECK-LABEL: @quantized_layers(
// CHECK: nn.einsum %q, %{{.*}} widen = true}
// CHECK: nn.sub {{.*}} : tensor<3x8xi32>
// CHECK: nn.einsum %x, %{{.*}} widen = true}
func.func @quantized_layers(%q: tensor<3x4xui8>) -> (tensor<3x8xi32>, tensor<3x8xi32>) {
  %wide = nn.cast %q {dtype = i16} : tensor<3x4xi16>
  %zero = nn.constant dense<5> : tensor<i16>
  %x = nn.sub %wide, %zero : tensor<3x4xi16>
  %small = nn.constant dense<64> : tensor<4x8xi16>
  %0 = nn.einsum %x, %small {equation = "mk,kn->mn", widen = true} : tensor<3x8xi32>
  %large = nn.constant dense<65> : tensor<4x8xi16>
  %1 = nn.einsum %x, %large {equation = "mk,kn->mn", widen = true} : tensor<3x8xi32>
  return %0, %1 : tensor<3x8xi32>, tensor<3x8xi32>
}

// Threads can share many whole rows as they are.
// CHECK-LABEL: @many_long_rows(
// CHECK-NEXT: nn.reduce_mean %x {over = [1, 2]}
func.func @many_long_rows(%x: tensor<300x50x60xf32>) -> tensor<300x1x1xf32> {
  %0 = nn.reduce_mean %x {over = [1, 2]} : tensor<300x1x1xf32>
  return %0 : tensor<300x1x1xf32>
}

// The largest code is that of the largest value, unless the scale is negative.
// CHECK-LABEL: @pooled_codes(
// CHECK: nn.max_pool %q {{.*}} : tensor<2x3xi8>
// CHECK: nn.max_pool {{.*}} : tensor<2x3xf32>
func.func @pooled_codes(%q: tensor<2x6xi8>, %r: tensor<2x6xi8>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %up = nn.constant dense<0.25> : tensor<f32>
  %down = nn.constant dense<-0.25> : tensor<f32>
  %0 = nn.cast %q {dtype = f32} : tensor<2x6xf32>
  %1 = nn.mul %0, %up : tensor<2x6xf32>
  %2 = nn.max_pool %1 {window = [1, 3], strides = [1, 2], dilations = [1, 1], low = [0, 1], high = [0, 1]} : tensor<2x3xf32>
  %3 = nn.cast %r {dtype = f32} : tensor<2x6xf32>
  %4 = nn.mul %3, %down : tensor<2x6xf32>
  %5 = nn.max_pool %4 {window = [1, 3], strides = [1, 2], dilations = [1, 1], low = [0, 1], high = [0, 1]} : tensor<2x3xf32>
  return %2, %5 : tensor<2x3xf32>, tensor<2x3xf32>
}
