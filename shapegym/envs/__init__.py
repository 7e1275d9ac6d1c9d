"""The episode batch, and its Gymnasium, vector and stable-baselines3 views."""
