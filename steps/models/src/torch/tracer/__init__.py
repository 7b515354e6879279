"""Turns a PyTorch module into a list of ATen operations and its first weights. The engine embeds this package."""
