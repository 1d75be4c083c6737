dims: {first: 8192, second: 2048, capacity: 8192, terms: 32768}
check_dims: [{first: 12, second: 3, capacity: 12, terms: 256}]
require: [world == 2, first <= capacity, second <= capacity]
buffers:
  x: {role: input, dtype: float32, shape: [terms]}
  y: {role: inout, dtype: float32, shape: [capacity, 64]}
  all: {role: output, dtype: float32, shape: [world, capacity, 64]}
