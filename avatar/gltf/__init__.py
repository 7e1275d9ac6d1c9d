"""One reader and one writer of binary glTF 2.0, for characters, scans and animations."""
