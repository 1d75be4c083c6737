# Bit patterns that must come back unchanged. As integers, they are compared bit for bit.
# `type`: 0 bfloat16, 1 float16, 2 float32. `pattern` indexes reference.py's list.
dims: {type: 0, pattern: 0, rows: 128, cols: 256, pitch: 256, skew: 0}
check_dims: [{rows: 1}]  # the tests add theirs
buffers:
  x: {role: input, dtype: uint8, shape: [(skew + rows * pitch) * (4 if type == 2 else 2)]}
  y: {role: output, dtype: uint8, shape: [(skew + rows * pitch) * (4 if type == 2 else 2)]}
