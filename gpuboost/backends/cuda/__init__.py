"""The CUDA backend: it compiles the kernels in cuda_kernels/ with NVRTC, and launches them through CuPy.

Start with `backend.py`, which implements the `Backend` protocol. The rest falls into four groups:

- Training: `grower.py` replays a round as CUDA graphs, `launches.py` lists its kernels, and `workspace.py` holds
  their memory. `sparse_launches.py` and `sparse_memory.py` do the same for sparse columns.
- Other work: `prediction.py`, `sorting.py`, and `each.py`, which runs a formula for each index.
- Compiling: `compiler.py` calls NVRTC, `translate.py` turns formulas into C++, and `structs.py` reads C++ structs.
- The device: `gpu.py` and `transfers.py`.
"""
