// RUN: nnopt-opt %s --split-input-file --verify-diagnostics

func.func @main(%flag: tensor<i1>, %v: tensor<3xf32>) {
  // expected-error @+1 {{expected 2 regions}}
  %0 = nn.if %flag, %v ({
  ^bb0(%a: tensor<3xf32>):
    nn.yield %a
  }) : tensor<3xf32>
  return
}

// -----

func.func @main(%s: tensor<f32>, %v: tensor<3xf32>) {
  // expected-error @+1 {{the condition should be (bool[])}}
  %0 = nn.if %s, %v ({
  ^bb0(%a: tensor<3xf32>):
    nn.yield %a
  }, {
  ^bb0(%a: tensor<3xf32>):
    nn.yield %a
  }) : tensor<3xf32>
  return
}

// -----

func.func @main(%flag: tensor<i1>, %v: tensor<3xf32>, %w: tensor<4xf32>) {
  // expected-error @+1 {{the second branch's results have a dimension of 4 where 3 is needed}}
  %0 = nn.if %flag, %v, %w ({
  ^bb0(%a: tensor<3xf32>, %b: tensor<4xf32>):
    nn.yield %a
  }, {
  ^bb0(%a: tensor<3xf32>, %b: tensor<4xf32>):
    nn.yield %b
  }) : tensor<3xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{cannot have -1 steps}}
  %0 = nn.scan %v {length = -1, carried = 1} ({
  ^bb0(%step: tensor<i64>, %a: tensor<3xf32>):
    nn.yield %a
  }) : tensor<3xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{the region's arguments should be (int64[], float32[3])}}
  %0 = nn.scan %v {length = 2, carried = 1} ({
  ^bb0(%a: tensor<3xf32>):
    nn.yield %a
  }) : tensor<3xf32>
  return
}

// -----

func.func @main(%flag: tensor<i1>, %v: tensor<3xf32>) {
  // expected-error @+1 {{the carried values should be}}
  %0, %1 = nn.while %flag, %v {carried = 2} ({
  ^bb0(%go: tensor<i1>, %a: tensor<3xf32>):
    nn.yield %go
  }) : tensor<i1>, tensor<3xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{a dimension of 4 where 3 is needed}}
  %0 = nn.kernel %v ({
  ^bb0(%a: tensor<4xf32>):
    nn.yield %a
  }) : tensor<4xf32>
  return
}

// -----

func.func @main(%v: tensor<3xf32>) {
  // expected-error @+1 {{at least one result}}
  %0 = nn.opaque %v {kind = "k", payload = "", types = []} : tensor<3xf32>
  return
}
