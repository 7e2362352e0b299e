"""XOR from three McCulloch-Pitts neurons: define it, simulate its Verilog, and export it."""

import hwnn

hidden = hwnn.threshold_layer([[1, -1], [-1, 1]], thresholds=[0.5, 0.5])
output = hwnn.threshold_layer([[1, 1]], thresholds=[0.5])
xor = hwnn.Network("xor_net", inputs=2, input_format="UQ1.0", layers=[hidden, output])
print(hwnn.check(xor))
print(hwnn.export(xor, "build/xor_by_hand"))
