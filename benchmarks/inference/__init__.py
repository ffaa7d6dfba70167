"""The parts of peers.py. PyTorch is imported late, so that a peer's process never loads it."""
