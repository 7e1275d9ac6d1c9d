"""The humanoid: its shapes, its joints and the MuJoCo model of each shape."""
