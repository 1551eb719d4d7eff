"""The compiled code of the tangent kernels."""
