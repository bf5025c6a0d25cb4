"""References: a built-in op's fp64 result, and the budget of any PyTorch function."""
