"""Devices, precision, kernels and batches."""
