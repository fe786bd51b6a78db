"""What answers at the end of the chain."""
