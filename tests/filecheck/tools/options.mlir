// RUN: nnopt-opt %s --pass-pipeline='builtin.module(func.func(cse), nn-declutter{div-to-mul=false})' | filecheck %s
// RUN: nnopt-opt - -p 'cse,nn-declutter{ div-to-mul=false check }' < %s | filecheck %s
// RUN: nnopt-opt %s --shape x=2x3 --print-locations | filecheck %s --check-prefix=PINNED
// RUN: nnopt-opt %s -p cse,nn-declutter --print-after-all --print-patches --statistics --timing -o %t 2>&1 \
// RUN:   | filecheck %s --check-prefix=LOG

func.func @main(%x: tensor<?x3xf32, #nn.dims<n, 3>>) -> tensor<?x3xf32, #nn.dims<n, 3>> {
  %four = nn.constant dense<4.0> : tensor<f32>
  %a = nn.tanh %x : tensor<?x3xf32, #nn.dims<n, 3>>
  %b = nn.tanh %x : tensor<?x3xf32, #nn.dims<n, 3>>
  %c = nn.pow %a, %b : tensor<?x3xf32, #nn.dims<n, 3>>
  %d = nn.div %c, %four : tensor<?x3xf32, #nn.dims<n, 3>>
  return %d : tensor<?x3xf32, #nn.dims<n, 3>>
}

// CHECK:      nn.pow %a, %a
// CHECK-NEXT: nn.div

// PINNED: %a = nn.tanh %x : tensor<2x3xf32> loc("%a")

// LOG: IR Dump After cse
// LOG: nn.div
// LOG: patch 1: round {{.*}}, pass nn-div-to-mul, rule {{.*}}, at %d
// LOG: hits seconds nn-declutter
// LOG: 1 {{[0-9.]+}} nn-div-to-mul
// LOG: IR Dump After nn-declutter
// LOG: nn.mul
// LOG: seconds share pass
// LOG: % cse
// LOG: 100.0% total
