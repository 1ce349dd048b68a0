"""Training and fine-tuning, as docs/training.md describes them."""
