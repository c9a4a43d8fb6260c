//! Lends device memory through DLPack 1.0, or through the unversioned form that came before it.
//!
//! A consumer calls the deleter from any thread, with or without the GIL, even after the interpreter has
//! ended. So what a tensor keeps alive is a plain Rust value, and never a Python object.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const CUDA: i32 = 2;
const UNSIGNED: u8 = 1;
const FLOAT: u8 = 2;

/// A contiguous array of `uint8`, or of `float16` if `half`.
pub struct Array {
    pub address: u64,
    pub gpu: i32,
    pub shape: [i64; 4],
    pub half: bool,
}

/// `DLTensor`, with its device and its data type spelt out.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
}

trait Managed: Sized {
    /// The capsule's name until a consumer takes the tensor.
    const NAME: &CStr;

    fn new(tensor: Tensor) -> Self;
}

impl Managed for Unversioned {
    const NAME: &CStr = c"dltensor";

    fn new(tensor: Tensor) -> Self {
        Self { tensor, context: ptr::null_mut(), deleter: delete }
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";

    fn new(tensor: Tensor) -> Self {
        Self { version: [1, 0], context: ptr::null_mut(), deleter: delete, flags: 0, tensor }
    }
}

/// The struct that the consumer sees comes first, so that its address is the export's.
#[repr(C)]
struct Export<M> {
    managed: M,
    /// The shape, then the strides.
    _sizes: Vec<i64>,
    _owner: Arc<dyn Send + Sync>,
}

/// # Safety
/// `managed` must have come from [`lend`], and must not be used again.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: the caller's contract.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

/// # Safety
/// `capsule` must be one of [`lend`]'s, and about to be freed.
unsafe extern "C" fn delete_unclaimed<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer that takes the tensor renames the capsule, so under this name the export is still ours.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast::<M>());
        }
    }
}

fn lend<M: Managed>(
    py: Python<'_>,
    array: Array,
    owner: Arc<dyn Send + Sync>,
) -> PyResult<Bound<'_, PyCapsule>> {
    let [_, a, b, c] = array.shape;
    let mut sizes = [array.shape, [a * b * c, b * c, c, 1]].concat();
    let shape = sizes.as_mut_ptr();
    let tensor = Tensor {
        data: array.address as *mut c_void,
        device_type: CUDA,
        device_id: array.gpu,
        ndim: 4,
        code: if array.half { FLOAT } else { UNSIGNED },
        bits: if array.half { 16 } else { 8 },
        lanes: 1,
        shape,
        strides: shape.wrapping_add(4),
        byte_offset: 0,
    };
    let export =
        NonNull::from(Box::leak(Box::new(Export { managed: M::new(tensor), _sizes: sizes, _owner: owner })));
    // SAFETY: the export lives until its deleter runs: by the consumer, by the capsule, or here if there is none.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(py, export.cast(), M::NAME, Some(delete_unclaimed::<M>))
            .inspect_err(|_| delete(export.as_ptr().cast::<M>()))
    }
}

/// A capsule whose tensor keeps `owner` alive.
pub fn export(
    py: Python<'_>,
    array: Array,
    owner: Arc<dyn Send + Sync>,
    versioned: bool,
) -> PyResult<Bound<'_, PyCapsule>> {
    if versioned { lend::<Versioned>(py, array, owner) } else { lend::<Unversioned>(py, array, owner) }
}
