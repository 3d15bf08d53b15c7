//! The queries of MPICH and Open MPI for GPU support.

use std::ffi::c_int;

use convoy_runtime::accelerator::Vendor;

use crate::abi;
use crate::objects::memory_kinds::is_usable;

#[unsafe(no_mangle)]
extern "C" fn MPIX_Query_cuda_support() -> c_int {
    is_usable(Vendor::Cuda).into()
}

#[unsafe(no_mangle)]
extern "C" fn MPIX_Query_rocm_support() -> c_int {
    is_usable(Vendor::Rocm).into()
}

#[unsafe(no_mangle)]
extern "C" fn MPIX_Query_hip_support() -> c_int {
    is_usable(Vendor::Rocm).into()
}

#[unsafe(no_mangle)]
extern "C" fn MPIX_Query_ze_support() -> c_int {
    0
}

const MPIX_GPU_SUPPORT_CUDA: c_int = 0;
const MPIX_GPU_SUPPORT_HIP: c_int = 2;

#[unsafe(no_mangle)]
extern "C" fn MPIX_GPU_query_support(kind: c_int, supported: Option<&mut c_int>) -> c_int {
    let Some(supported) = supported else { return abi::ERR_ARG };
    *supported = match kind {
        MPIX_GPU_SUPPORT_CUDA => is_usable(Vendor::Cuda).into(),
        MPIX_GPU_SUPPORT_HIP => is_usable(Vendor::Rocm).into(),
        _ => 0,
    };
    abi::SUCCESS
}
