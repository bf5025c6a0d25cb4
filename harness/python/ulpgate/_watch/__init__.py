"""Watches a training step without changing it, for the audit and for `ulpgate trace record`.

This folder is also installed beside the program, where any Python with PyTorch imports it. So it
uses nothing else of the package, and its imports are relative.
"""
