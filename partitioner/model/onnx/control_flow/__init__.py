"""If, Loop and Scan in ONNX models: finding, resolving, unrolling, lowering and driving them."""
