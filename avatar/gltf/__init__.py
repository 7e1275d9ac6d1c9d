"""Reading glTF 2.0 meshes, for characters and scans, and writing animations."""
