"""Training bodies from Anny or SMPL, and conversion between SMPL and the avatar."""
