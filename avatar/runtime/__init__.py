"""The avatar on onnxruntime alone: distances, meshes, shapes and glTF."""
