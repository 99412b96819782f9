// A hand-written network that tells which way the stripes in an RGB image run: — | / or \.
// It is spelled out the way exporters write networks, which leaves the optimizer plenty to do.

!images = tensor<?x96x96x3xf32, #nn.dims<batch, 96, 96, 3>>
!planes = tensor<?x3x96x96xf32, #nn.dims<batch, 3, 96, 96>>
!gray = tensor<?x1x96x96xf32, #nn.dims<batch, 1, 96, 96>>
!padded = tensor<?x1x98x98xf32, #nn.dims<batch, 1, 98, 98>>
!edges = tensor<?x4x96x96xf32, #nn.dims<batch, 4, 96, 96>>
!pooled = tensor<?x4x1x1xf32, #nn.dims<batch, 4, 1, 1>>
!scores = tensor<?x4xf32, #nn.dims<batch, 4>>
!column = tensor<?x1xf32, #nn.dims<batch, 1>>

func.func @main(%images: !images) -> (!scores {nn.name = "probabilities"}) {
  // From pixels to brightness.
  %planes = nn.transpose %images {perm = [0, 3, 1, 2]} : !planes
  %white = nn.constant dense<255.0> : tensor<f32>
  %unit = nn.div %planes, %white : !planes
  %luma = nn.constant dense<[[[[0.299]], [[0.587]], [[0.114]]]]> : tensor<1x3x1x1xf32>
  %gray = nn.conv %unit, %luma {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : !gray

  // One line detector per direction.
  %zero = nn.constant dense<0.0> : tensor<f32>
  %padded = nn.pad %gray, %zero {low = [0, 0, 1, 1], high = [0, 0, 1, 1]} : !padded
  %detectors = nn.constant dense<[
    [[[-1.0, -1.0, -1.0], [ 2.0, 2.0,  2.0], [-1.0, -1.0, -1.0]]],
    [[[-1.0,  2.0, -1.0], [-1.0, 2.0, -1.0], [-1.0,  2.0, -1.0]]],
    [[[-1.0, -1.0,  2.0], [-1.0, 2.0, -1.0], [ 2.0, -1.0, -1.0]]],
    [[[ 2.0, -1.0, -1.0], [-1.0, 2.0, -1.0], [-1.0, -1.0,  2.0]]]
  ]> : tensor<4x1x3x3xf32>
  %lines = nn.conv %padded, %detectors {strides = [1, 1], dilations = [1, 1], low = [0, 0], high = [0, 0]} : !edges
  %scale = nn.constant dense<[1.0, 1.0, 1.1, 1.1]> : tensor<4xf32>
  %bias = nn.constant dense<-0.1> : tensor<4xf32>
  %mean = nn.constant dense<[0.02, 0.02, 0.01, 0.01]> : tensor<4xf32>
  %variance = nn.constant dense<[0.9, 0.9, 1.2, 1.2]> : tensor<4xf32>
  %scaled = nn.batch_norm %lines, %scale, %bias, %mean, %variance {epsilon = 1.0e-5} : !edges
  %active = nn.max %scaled, %zero : !edges
  %pooled = nn.reduce_mean %active {over = [2, 3]} : !pooled
  %energy = nn.reshape %pooled {shape = [batch, 4]} : !scores

  // Layer norm, so that contrast does not matter.
  %centre = nn.reduce_mean %energy {over = [1]} : !column
  %centred = nn.sub %energy, %centre : !scores
  %squares = nn.mul %centred, %centred : !scores
  %spread = nn.reduce_mean %squares {over = [1]} : !column
  %epsilon = nn.constant dense<1.0e-6> : tensor<f32>
  %safe = nn.add %spread, %epsilon : !column
  %deviation = nn.sqrt %safe : !column
  %normal = nn.div %centred, %deviation : !scores

  // Each direction counts against the one across it. Then softmax, at a temperature.
  %votes = nn.constant dense<[
    [ 1.0, -0.5,  0.0,  0.0],
    [-0.5,  1.0,  0.0,  0.0],
    [ 0.0,  0.0,  1.0, -0.5],
    [ 0.0,  0.0, -0.5,  1.0]
  ]> : tensor<4x4xf32>
  %logits = nn.matmul %normal, %votes : !scores
  %temperature = nn.constant dense<0.4> : tensor<f32>
  %sharp = nn.div %logits, %temperature : !scores
  %top = nn.reduce_max %sharp {over = [1]} : !column
  %shifted = nn.sub %sharp, %top : !scores
  %weights = nn.exp %shifted : !scores
  %total = nn.reduce_sum %weights {over = [1]} : !column
  %probabilities = nn.div %weights, %total : !scores
  return %probabilities : !scores
}
