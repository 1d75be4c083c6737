// The tile bodies match cuBLAS only with wgmma, and in the simulator, which models that GPU. Where
// they do not, a GEMM with nothing fused into it is cuBLAS's. A source may define this itself.
#pragma once

#ifndef CUCO_PREFER_CUBLAS
#if defined(__NVCC__) && !defined(CUCO_WGMMA)
#define CUCO_PREFER_CUBLAS 1
#else
#define CUCO_PREFER_CUBLAS 0
#endif
#endif

#if CUCO_PREFER_CUBLAS
#include <cuco/blas.cuh>
#endif
