"""Weights on their way to Octave or plain PyTorch, and back."""
