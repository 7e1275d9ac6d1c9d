"""Fine-tuning the field into a personal avatar."""
