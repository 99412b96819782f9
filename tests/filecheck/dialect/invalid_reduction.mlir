// RUN: nnopt-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{should be tensor<2x1xf32>}}
  %0 = nn.reduce_sum %x {over = [1]} : tensor<2xf32>
  return
}

// -----

func.func @main(%b: tensor<2x3xi1>) {
  // expected-error @+1 {{not defined for bool}}
  %0 = nn.reduce_prod %b {over = [1]} : tensor<2x1xi1>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{distinct, ascending}}
  %0 = nn.reduce_max %x {over = [1, 0]} : tensor<1x1xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{distinct, ascending}}
  %0 = nn.reduce_min %x {over = [1, 1]} : tensor<2x1xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{below the rank, 2}}
  %0 = nn.reduce_mean %x {over = [2]} : tensor<2x1xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{combine must be}}
  %0 = nn.cumulative %x {axis = 0, combine = "max"} : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %v: tensor<3xf32>, %w: tensor<4xf32>) {
  // expected-error @+1 {{the data has 3 channels, a parameter has 4}}
  %0 = nn.batch_norm %x, %v, %v, %w, %v {epsilon = 0.1} : tensor<2x3xf32>
  return
}

// -----

func.func @main(%i: tensor<2x3xi32>) {
  // expected-error @+1 {{not defined for int32}}
  %0 = nn.layer_norm %i {over = [1], epsilon = 0.1} : tensor<2x3xi32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{must be finite}}
  %0 = nn.rms_norm %x {over = [1], epsilon = 1.0e999} : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{below the rank, 2}}
  %0 = nn.softmax %x {over = [-1]} : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{the mask has a dimension of 3 where the scores have 2}}
  %0 = nn.attention %x, %x, %x, %v {scale = 1.0} : tensor<2x3xf32>
  return
}
