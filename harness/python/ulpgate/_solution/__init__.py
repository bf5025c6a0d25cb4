"""Problems and solutions in KernelBench's form."""
