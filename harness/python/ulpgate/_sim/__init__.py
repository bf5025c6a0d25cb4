"""PTX and Triton kernels on the simulator."""
