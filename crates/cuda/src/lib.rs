//! Device probe, buffer pools, kernels and the pipeline that the CUDA routes share.
