// RUN: nnopt-opt %s | filecheck %s
// RUN: nnopt-opt %s --print-generic --print-locations | nnopt-opt - | filecheck %s

// Every op prints as it is written, directly and by way of the generic syntax.

// CHECK-LABEL: @elementwise
func.func @elementwise(%x: tensor<2x3xf32>, %row: tensor<3xf32>, %i: tensor<2x3xi32>, %j: tensor<3xi32>, %mask: tensor<2x1xi1>) {
  // CHECK: nn.add %x, %row : tensor<2x3xf32>
  %0 = nn.add %x, %row : tensor<2x3xf32>
  // CHECK: nn.sub %x, %row : tensor<2x3xf32>
  %1 = nn.sub %x, %row : tensor<2x3xf32>
  // CHECK: nn.mul %x, %row : tensor<2x3xf32>
  %2 = nn.mul %x, %row : tensor<2x3xf32>
  // CHECK: nn.div %x, %row : tensor<2x3xf32>
  %3 = nn.div %x, %row : tensor<2x3xf32>
  // CHECK: nn.rem %x, %row : tensor<2x3xf32>
  %4 = nn.rem %x, %row : tensor<2x3xf32>
  // CHECK: nn.pow %x, %row : tensor<2x3xf32>
  %5 = nn.pow %x, %row : tensor<2x3xf32>
  // CHECK: nn.min %x, %row : tensor<2x3xf32>
  %6 = nn.min %x, %row : tensor<2x3xf32>
  // CHECK: nn.max %x, %row : tensor<2x3xf32>
  %7 = nn.max %x, %row : tensor<2x3xf32>
  // CHECK: nn.neg %x : tensor<2x3xf32>
  %8 = nn.neg %x : tensor<2x3xf32>
  // CHECK: nn.abs %x : tensor<2x3xf32>
  %9 = nn.abs %x : tensor<2x3xf32>
  // CHECK: nn.floor %x : tensor<2x3xf32>
  %10 = nn.floor %x : tensor<2x3xf32>
  // CHECK: nn.ceil %x : tensor<2x3xf32>
  %11 = nn.ceil %x : tensor<2x3xf32>
  // CHECK: nn.round %x : tensor<2x3xf32>
  %12 = nn.round %x : tensor<2x3xf32>
  // CHECK: nn.sqrt %x : tensor<2x3xf32>
  %13 = nn.sqrt %x : tensor<2x3xf32>
  // CHECK: nn.exp %x : tensor<2x3xf32>
  %14 = nn.exp %x : tensor<2x3xf32>
  // CHECK: nn.expm1 %x : tensor<2x3xf32>
  %15 = nn.expm1 %x : tensor<2x3xf32>
  // CHECK: nn.log %x : tensor<2x3xf32>
  %16 = nn.log %x : tensor<2x3xf32>
  // CHECK: nn.log1p %x : tensor<2x3xf32>
  %17 = nn.log1p %x : tensor<2x3xf32>
  // CHECK: nn.erf %x : tensor<2x3xf32>
  %18 = nn.erf %x : tensor<2x3xf32>
  // CHECK: nn.erfc %x : tensor<2x3xf32>
  %tail = nn.erfc %x : tensor<2x3xf32>
  // CHECK: nn.sin %x : tensor<2x3xf32>
  %19 = nn.sin %x : tensor<2x3xf32>
  // CHECK: nn.cos %x : tensor<2x3xf32>
  %20 = nn.cos %x : tensor<2x3xf32>
  // CHECK: nn.tan %x : tensor<2x3xf32>
  %21 = nn.tan %x : tensor<2x3xf32>
  // CHECK: nn.asin %x : tensor<2x3xf32>
  %22 = nn.asin %x : tensor<2x3xf32>
  // CHECK: nn.acos %x : tensor<2x3xf32>
  %23 = nn.acos %x : tensor<2x3xf32>
  // CHECK: nn.atan %x : tensor<2x3xf32>
  %24 = nn.atan %x : tensor<2x3xf32>
  // CHECK: nn.sinh %x : tensor<2x3xf32>
  %25 = nn.sinh %x : tensor<2x3xf32>
  // CHECK: nn.cosh %x : tensor<2x3xf32>
  %26 = nn.cosh %x : tensor<2x3xf32>
  // CHECK: nn.tanh %x : tensor<2x3xf32>
  %27 = nn.tanh %x : tensor<2x3xf32>
  // CHECK: nn.asinh %x : tensor<2x3xf32>
  %28 = nn.asinh %x : tensor<2x3xf32>
  // CHECK: nn.acosh %x : tensor<2x3xf32>
  %29 = nn.acosh %x : tensor<2x3xf32>
  // CHECK: nn.atanh %x : tensor<2x3xf32>
  %30 = nn.atanh %x : tensor<2x3xf32>
  // CHECK: nn.square %x : tensor<2x3xf32>
  %31 = nn.square %x : tensor<2x3xf32>
  // CHECK: nn.rsqrt %x : tensor<2x3xf32>
  %32 = nn.rsqrt %x : tensor<2x3xf32>
  // CHECK: nn.relu %x : tensor<2x3xf32>
  %33 = nn.relu %x : tensor<2x3xf32>
  // CHECK: nn.sigmoid %x : tensor<2x3xf32>
  %34 = nn.sigmoid %x : tensor<2x3xf32>
  // CHECK: nn.silu %x : tensor<2x3xf32>
  %35 = nn.silu %x : tensor<2x3xf32>
  // CHECK: nn.softplus %x : tensor<2x3xf32>
  %36 = nn.softplus %x : tensor<2x3xf32>
  // CHECK: nn.leaky_relu %x, %x : tensor<2x3xf32>
  %leaky = nn.leaky_relu %x, %x : tensor<2x3xf32>
  // CHECK: nn.elu %x, %x : tensor<2x3xf32>
  %elu = nn.elu %x, %x : tensor<2x3xf32>
  // CHECK: nn.hard_swish %x : tensor<2x3xf32>
  %37 = nn.hard_swish %x : tensor<2x3xf32>
  // CHECK: nn.gelu %x : tensor<2x3xf32>
  %38 = nn.gelu %x : tensor<2x3xf32>
  // CHECK: nn.gelu_tanh %x : tensor<2x3xf32>
  %39 = nn.gelu_tanh %x : tensor<2x3xf32>
  // CHECK: nn.and %i, %j : tensor<2x3xi32>
  %40 = nn.and %i, %j : tensor<2x3xi32>
  // CHECK: nn.or %i, %j : tensor<2x3xi32>
  %41 = nn.or %i, %j : tensor<2x3xi32>
  // CHECK: nn.xor %i, %j : tensor<2x3xi32>
  %42 = nn.xor %i, %j : tensor<2x3xi32>
  // CHECK: nn.shl %i, %j : tensor<2x3xi32>
  %43 = nn.shl %i, %j : tensor<2x3xi32>
  // CHECK: nn.shr %i, %j : tensor<2x3xi32>
  %44 = nn.shr %i, %j : tensor<2x3xi32>
  // CHECK: nn.not %mask : tensor<2x1xi1>
  %45 = nn.not %mask : tensor<2x1xi1>
  // CHECK: nn.eq %x, %row : tensor<2x3xi1>
  %46 = nn.eq %x, %row : tensor<2x3xi1>
  // CHECK: nn.lt %x, %row : tensor<2x3xi1>
  %47 = nn.lt %x, %row : tensor<2x3xi1>
  // CHECK: nn.le %x, %row : tensor<2x3xi1>
  %48 = nn.le %x, %row : tensor<2x3xi1>
  // CHECK: nn.is_nan %x : tensor<2x3xi1>
  %49 = nn.is_nan %x : tensor<2x3xi1>
  // CHECK: nn.clamp %x, %row, %x : tensor<2x3xf32>
  %50 = nn.clamp %x, %row, %x : tensor<2x3xf32>
  // CHECK: nn.select %mask, %x, %row : tensor<2x3xf32>
  %51 = nn.select %mask, %x, %row : tensor<2x3xf32>
  // CHECK: nn.cast %x {dtype = f16} : tensor<2x3xf16>
  %52 = nn.cast %x {dtype = f16} : tensor<2x3xf16>
  // CHECK: nn.bitcast %i {dtype = ui32} : tensor<2x3xui32>
  %53 = nn.bitcast %i {dtype = ui32} : tensor<2x3xui32>
  return
}

// CHECK-LABEL: @sources
func.func @sources(%x: tensor<?x3xf32, #nn.dims<n, 3>>) {
  // CHECK: nn.constant dense<{{\[\[}}1.5, -2.0, 0.1]]> : tensor<1x3xf32>
  %0 = nn.constant dense<[[1.5, -2.0, 0.1]]> : tensor<1x3xf32>
  // CHECK: nn.constant dense<7> : tensor<2x5xi64>
  %1 = nn.constant dense<7> : tensor<2x5xi64>
  // CHECK: nn.constant dense<[true, false]> : tensor<2xi1>
  %2 = nn.constant dense<[true, false]> : tensor<2xi1>
  // CHECK: nn.constant dense<> : tensor<0x3xf64>
  %3 = nn.constant dense<> : tensor<0x3xf64>
  // CHECK: nn.dim {value = 2 * n + 1} : tensor<i64>
  %4 = nn.dim {value = 2 * n + 1} : tensor<i64>
  // CHECK: nn.dim {value = floordiv(n + 1, 2), dtype = f32} : tensor<f32>
  %5 = nn.dim {value = floordiv(n + 1, 2), dtype = f32} : tensor<f32>
  // CHECK: nn.iota {size = min(4, n)} : tensor<?xi64, #nn.dims<min(4, n)>>
  %6 = nn.iota {size = min(4, n)} : tensor<?xi64, #nn.dims<min(4, n)>>
  return
}

// CHECK-LABEL: @movement
func.func @movement(%x: tensor<?x6xf32, #nn.dims<n, 6>>, %y: tensor<2x6xf32>, %zero: tensor<f32>) {
  // CHECK: nn.reshape %x {shape = [2 * n, 3]} : tensor<?x3xf32, #nn.dims<2 * n, 3>>
  %0 = nn.reshape %x {shape = [2 * n, 3]} : tensor<?x3xf32, #nn.dims<2 * n, 3>>
  // CHECK: nn.transpose %x {perm = [1, 0]} : tensor<6x?xf32, #nn.dims<6, n>>
  %1 = nn.transpose %x {perm = [1, 0]} : tensor<6x?xf32, #nn.dims<6, n>>
  // CHECK: nn.broadcast %y {shape = [n, 2, 6]} : tensor<?x2x6xf32, #nn.dims<n, 2, 6>>
  %2 = nn.broadcast %y {shape = [n, 2, 6]} : tensor<?x2x6xf32, #nn.dims<n, 2, 6>>
  // CHECK: nn.slice %x {axis = 0, start = n - 1, size = 1} : tensor<1x6xf32>
  %3 = nn.slice %x {axis = 0, start = n - 1, size = 1} : tensor<1x6xf32>
  // CHECK: nn.slice %y {axis = 1, start = 5, size = 3, step = -2} : tensor<2x3xf32>
  %4 = nn.slice %y {axis = 1, start = 5, size = 3, step = -2} : tensor<2x3xf32>
  // CHECK: nn.concat %x, %y, %x {axis = 0} : tensor<?x6xf32, #nn.dims<2 * n + 2, 6>>
  %5 = nn.concat %x, %y, %x {axis = 0} : tensor<?x6xf32, #nn.dims<2 * n + 2, 6>>
  // CHECK: nn.pad %y, %zero {low = [0, 1], high = [3, 0]} : tensor<5x7xf32>
  %6 = nn.pad %y, %zero {low = [0, 1], high = [3, 0]} : tensor<5x7xf32>
  return
}

// CHECK-LABEL: @indexing
func.func @indexing(%x: tensor<5x3xf32>, %at: tensor<2xi64>, %rows: tensor<2x3xf32>) {
  // CHECK: nn.gather %x, %at {axis = 0} : tensor<2x3xf32>
  %0 = nn.gather %x, %at {axis = 0} : tensor<2x3xf32>
  // CHECK: nn.scatter %x, %at, %rows {axis = 0} : tensor<5x3xf32>
  %1 = nn.scatter %x, %at, %rows {axis = 0} : tensor<5x3xf32>
  // CHECK: nn.scatter %x, %at, %rows {axis = 0, combine = "add"} : tensor<5x3xf32>
  %2 = nn.scatter %x, %at, %rows {axis = 0, combine = "add"} : tensor<5x3xf32>
  // CHECK: nn.arg_sort %x {axis = 0, count = 2, descending = true} : tensor<2x3xi64>
  %3 = nn.arg_sort %x {axis = 0, count = 2, descending = true} : tensor<2x3xi64>
  return
}

// CHECK-LABEL: @contraction
func.func @contraction(%a: tensor<?x2x3xf32, #nn.dims<n, 2, 3>>, %b: tensor<3x5xf32>, %p: tensor<2x3xi16>, %q: tensor<3xi16>) {
  // CHECK: nn.matmul %a, %b : tensor<?x2x5xf32, #nn.dims<n, 2, 5>>
  %0 = nn.matmul %a, %b : tensor<?x2x5xf32, #nn.dims<n, 2, 5>>
  // CHECK: nn.matmul %p, %q {widen = true} : tensor<2xi32>
  %1 = nn.matmul %p, %q {widen = true} : tensor<2xi32>
  // CHECK: nn.einsum %a, %b {equation = "bmk,kn->nbm"} : tensor<5x?x2xf32, #nn.dims<5, n, 2>>
  %2 = nn.einsum %a, %b {equation = "bmk,kn->nbm"} : tensor<5x?x2xf32, #nn.dims<5, n, 2>>
  return
}

// CHECK-LABEL: @reduction
func.func @reduction(%x: tensor<2x3x5xf32>) {
  // CHECK: nn.reduce_sum %x {over = [0, 2]} : tensor<1x3x1xf32>
  %0 = nn.reduce_sum %x {over = [0, 2]} : tensor<1x3x1xf32>
  // CHECK: nn.reduce_prod %x {over = [1]} : tensor<2x1x5xf32>
  %1 = nn.reduce_prod %x {over = [1]} : tensor<2x1x5xf32>
  // CHECK: nn.reduce_max %x {over = [2]} : tensor<2x3x1xf32>
  %2 = nn.reduce_max %x {over = [2]} : tensor<2x3x1xf32>
  // CHECK: nn.reduce_min %x {over = [0]} : tensor<1x3x5xf32>
  %3 = nn.reduce_min %x {over = [0]} : tensor<1x3x5xf32>
  // CHECK: nn.reduce_mean %x {over = [1, 2]} : tensor<2x1x1xf32>
  %4 = nn.reduce_mean %x {over = [1, 2]} : tensor<2x1x1xf32>
  // CHECK: nn.cumulative %x {axis = 1} : tensor<2x3x5xf32>
  %5 = nn.cumulative %x {axis = 1} : tensor<2x3x5xf32>
  // CHECK: nn.cumulative %x {axis = 2, combine = "mul"} : tensor<2x3x5xf32>
  %6 = nn.cumulative %x {axis = 2, combine = "mul"} : tensor<2x3x5xf32>
  return
}

// CHECK-LABEL: @normalization
func.func @normalization(%x: tensor<2x3x5xf32>, %c: tensor<3xf32>, %k: tensor<2x7x5xf32>, %v: tensor<2x7x4xf32>, %mask: tensor<3x7xf32>) {
  // CHECK: nn.batch_norm %x, %c, %c, %c, %c {epsilon = 1.0e-05} : tensor<2x3x5xf32>
  %0 = nn.batch_norm %x, %c, %c, %c, %c {epsilon = 1.0e-05} : tensor<2x3x5xf32>
  // CHECK: nn.layer_norm %x {over = [2], epsilon = 1.0e-12} : tensor<2x3x5xf32>
  %1 = nn.layer_norm %x {over = [2], epsilon = 1.0e-12} : tensor<2x3x5xf32>
  // CHECK: nn.rms_norm %x {over = [1, 2], epsilon = 0.001} : tensor<2x3x5xf32>
  %2 = nn.rms_norm %x {over = [1, 2], epsilon = 0.001} : tensor<2x3x5xf32>
  // CHECK: nn.log_softmax %x {over = [1]} : tensor<2x3x5xf32>
  %log = nn.log_softmax %x {over = [1]} : tensor<2x3x5xf32>
  // CHECK: nn.softmax %x {over = [1]} : tensor<2x3x5xf32>
  %3 = nn.softmax %x {over = [1]} : tensor<2x3x5xf32>
  // CHECK: nn.attention %x, %k, %v, %mask {scale = 0.25, zero_nan = true} : tensor<2x3x4xf32>
  %4 = nn.attention %x, %k, %v, %mask {scale = 0.25, zero_nan = true} : tensor<2x3x4xf32>
  return
}

// CHECK-LABEL: @rows
func.func @rows(%x: tensor<2x7x5xf32>, %mask: tensor<3x1x1x4xf32>, %counts: tensor<3xi64>, %positions: tensor<7xi64>) {
  // CHECK: nn.row_attention %x, %x, %x, %mask, %counts, %positions {scale = 0.25, causal = true, window = 3} : tensor<2x7x5xf32>
  %0 = nn.row_attention %x, %x, %x, %mask, %counts, %positions {scale = 0.25, causal = true, window = 3} : tensor<2x7x5xf32>
  // CHECK: nn.append_rows %mask, %mask, %counts {length = 2} : tensor<3x1x2x4xf32>
  %1 = nn.append_rows %mask, %mask, %counts {length = 2} : tensor<3x1x2x4xf32>
  return
}

// CHECK-LABEL: @window
func.func @window(%x: tensor<?x4x7x9xf32, #nn.dims<n, 4, 7, 9>>, %w: tensor<6x2x3x2xf32>, %y: tensor<3x8xf32>) {
  // CHECK: nn.conv %x, %w {strides = [2, 1], dilations = [1, 3], low = [1, 0], high = [1, 2], groups = 2} : tensor<?x6x4x8xf32, #nn.dims<n, 6, 4, 8>>
  %0 = nn.conv %x, %w {strides = [2, 1], dilations = [1, 3], low = [1, 0], high = [1, 2], groups = 2} : tensor<?x6x4x8xf32, #nn.dims<n, 6, 4, 8>>
  // CHECK: nn.max_pool %y {strides = [1, 2], dilations = [1, 1], low = [0, 1], high = [0, 1], window = [1, 3]} : tensor<3x4xf32>
  %1 = nn.max_pool %y {strides = [1, 2], dilations = [1, 1], low = [0, 1], high = [0, 1], window = [1, 3]} : tensor<3x4xf32>
  // CHECK: nn.sum_pool %y {strides = [1, 1], dilations = [1, 2], low = [0, 0], high = [0, 0], window = [2, 2]} : tensor<2x6xf32>
  %2 = nn.sum_pool %y {strides = [1, 1], dilations = [1, 2], low = [0, 0], high = [0, 0], window = [2, 2]} : tensor<2x6xf32>
  return
}

// CHECK-LABEL: @control
func.func @control(%x: tensor<3xf32>, %flag: tensor<i1>) {
  // CHECK: nn.if %flag, %x ({
  %0 = nn.if %flag, %x ({
  ^bb0(%a: tensor<3xf32>):
    // CHECK: nn.neg %a : tensor<3xf32>
    %negated = nn.neg %a : tensor<3xf32>
    // CHECK: nn.yield %negated
    nn.yield %negated
  }, {
  ^bb0(%b: tensor<3xf32>):
    // CHECK: nn.yield %b
    nn.yield %b
  }) : tensor<3xf32>
  // CHECK: nn.scan %x {length = 4, carried = 1} ({
  %1, %2 = nn.scan %x {length = 4, carried = 1} ({
  ^bb0(%step: tensor<i64>, %state: tensor<3xf32>):
    // CHECK: nn.add %state, %state : tensor<3xf32>
    %doubled = nn.add %state, %state : tensor<3xf32>
    // CHECK: nn.yield %doubled, %step
    nn.yield %doubled, %step
  }) : tensor<3xf32>, tensor<4xi64>
  // CHECK: nn.while %flag, %x {carried = 2} ({
  %3, %4 = nn.while %flag, %x {carried = 2} ({
  ^bb0(%going: tensor<i1>, %value: tensor<3xf32>):
    // CHECK: nn.not %going : tensor<i1>
    %stop = nn.not %going : tensor<i1>
    // CHECK: nn.exp %value : tensor<3xf32>
    %grown = nn.exp %value : tensor<3xf32>
    // CHECK: nn.yield %stop, %grown
    nn.yield %stop, %grown
  }) : tensor<i1>, tensor<3xf32>
  // CHECK: nn.kernel %x ({
  %5 = nn.kernel %x ({
  ^bb0(%operand: tensor<3xf32>):
    // CHECK: nn.tanh %operand : tensor<3xf32>
    %squashed = nn.tanh %operand : tensor<3xf32>
    // CHECK: nn.yield %squashed
    nn.yield %squashed
  }) : tensor<3xf32>
  return
}

// CHECK-LABEL: @opaque
func.func @opaque(%x: tensor<3xf32>) {
  // CHECK: nn.opaque %x {kind = "example.Unknown", payload = "AAEC", types = [tensor<3xf32>, tensor<i64>]} : tensor<3xf32>, tensor<i64>
  %0, %1 = nn.opaque %x {kind = "example.Unknown", payload = "AAEC", types = [tensor<3xf32>, tensor<i64>]} : tensor<3xf32>, tensor<i64>
  return
}

// CHECK-LABEL: @define
func.func @define(%count: tensor<i64>) {
  // CHECK: nn.define %count {symbol = "n"} : tensor<i64>
  %0 = nn.define %count {symbol = "n"} : tensor<i64>
  // CHECK: nn.iota {size = n} : tensor<?xi64, #nn.dims<n>>
  %1 = nn.iota {size = n} : tensor<?xi64, #nn.dims<n>>
  return
}

// CHECK-LABEL: @forest
func.func @forest(%keys: tensor<5x2xi32>, %nodes: tensor<7x3xi32>, %values: tensor<7x4xf32>, %walks: tensor<1x3x2xi32>) {
  // CHECK: nn.forest %keys, %nodes, %values, %walks {combine = "max"} : tensor<5x1x4xf32>
  %0 = nn.forest %keys, %nodes, %values, %walks {combine = "max"} : tensor<5x1x4xf32>
  return
}

// CHECK-LABEL: @blocks
func.func @blocks(%x: tensor<2x32xf32>, %i: tensor<3xi64>, %bytes: tensor<5x18xui8>) {
  // CHECK: nn.block_matmul %x, %bytes {form = "Q4_0", coarse = true} : tensor<2x5xf32>
  %0 = nn.block_matmul %x, %bytes {form = "Q4_0", coarse = true} : tensor<2x5xf32>
  // CHECK: nn.block_gather %i, %bytes {form = "IQ4_NL"} : tensor<3x32xf32>
  %1 = nn.block_gather %i, %bytes {form = "IQ4_NL"} : tensor<3x32xf32>
  return
}

// CHECK-LABEL: @experts
func.func @experts(%x: tensor<7x1x32xf32>, %i: tensor<7x2xi64>, %w: tensor<3x5x32xf32>, %bytes: tensor<15x34xui8>, %codes: tensor<15x4xi32>, %one: tensor<f32>) {
  // CHECK: nn.expert_matmul %x, %i, %w : tensor<7x2x5xf32>
  %0 = nn.expert_matmul %x, %i, %w : tensor<7x2x5xf32>
  // CHECK: nn.block_experts %x, %i, %bytes {form = "Q8_0", experts = 3} : tensor<7x2x5xf32>
  %1 = nn.block_experts %x, %i, %bytes {form = "Q8_0", experts = 3} : tensor<7x2x5xf32>
  // CHECK: nn.narrow_experts %x, %i, %codes, %one, %one {bits = 4, block = 32, experts = 3} : tensor<7x2x5xf32>
  %2 = nn.narrow_experts %x, %i, %codes, %one, %one {bits = 4, block = 32, experts = 3} : tensor<7x2x5xf32>
  return
}

// CHECK-LABEL: @narrow
func.func @narrow(%x: tensor<2x32xf32>, %i: tensor<3xi64>, %codes: tensor<5x4xi32>, %scales: tensor<5x1xf16>, %zero: tensor<f32>) {
  // CHECK: nn.narrow_matmul %x, %codes, %scales, %zero {bits = 4, block = 32, coarse = true} : tensor<2x5xf32>
  %0 = nn.narrow_matmul %x, %codes, %scales, %zero {bits = 4, block = 32, coarse = true} : tensor<2x5xf32>
  // CHECK: nn.narrow_gather %i, %codes, %scales, %zero {bits = 4, block = 32} : tensor<3x32xf32>
  %1 = nn.narrow_gather %i, %codes, %scales, %zero {bits = 4, block = 32} : tensor<3x32xf32>
  return
}
