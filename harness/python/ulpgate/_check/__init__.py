"""A Python callable as a kernel: its launches, and the memory that they get."""
