"""Trained networks as ONNX files, run without torch."""
