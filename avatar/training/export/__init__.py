"""A trained avatar as ONNX files."""
