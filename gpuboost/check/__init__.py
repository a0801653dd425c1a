"""`python -m gpuboost check`: a proof that a machine's GPU gives the same bits as its CPU."""
