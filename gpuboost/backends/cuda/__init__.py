"""The CUDA backend: compiles and launches the kernels in cuda_kernels/."""
