//! Loads PTX, and launches its kernels.

use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::Arc;

use slidegate_core::Result;

use super::{Context, Stream, sys};

#[derive(Debug)]
struct Module {
    context: Context,
    handle: usize,
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and whoever launched its kernels has waited for them.
        let _ = self
            .context
            .call("unloading a kernel", || unsafe { sys::cuModuleUnload(self.handle as sys::Handle) });
    }
}

/// A kernel that takes one parameter. It must outlive its launches.
#[derive(Debug)]
pub struct Kernel {
    pub(crate) name: &'static str,
    function: usize,
    _module: Arc<Module>,
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// Blocks across and down; at most 65,535 down.
    pub blocks: (u32, u32),
    /// Threads of a block, across and down.
    pub threads: (u32, u32),
    /// Bytes of dynamic shared memory for each block. With the static, it is at most 48 KiB.
    pub shared: u32,
}

impl Grid {
    /// One row of `blocks` blocks, each one row of `threads` threads.
    pub fn line(blocks: u32, threads: u32) -> Self {
        Self { blocks: (blocks, 1), threads: (threads, 1), shared: 0 }
    }
}

impl Context {
    /// Loads a PTX module, and finds kernels in it.
    pub fn kernels<const N: usize>(&self, ptx: &str, names: [&'static str; N]) -> Result<[Kernel; N]> {
        let (ptx, mut handle) = ([ptx.as_bytes(), &[0]].concat(), ptr::null_mut());
        // SAFETY: `ptx` ends in a zero, and the pointer is to a local.
        self.call("loading a kernel", || unsafe { sys::cuModuleLoadData(&mut handle, ptx.as_ptr().cast()) })?;
        let module = Arc::new(Module { context: *self, handle: handle as usize });
        let find = |name: &'static str| {
            let (text, mut function) = (CString::new(name).unwrap_or_default(), ptr::null_mut());
            // SAFETY: the module is loaded, and the pointers are to locals.
            self.call(&format!("finding the kernel {name}"), || unsafe {
                sys::cuModuleGetFunction(&mut function, handle, text.as_ptr())
            })?;
            Ok(Kernel { name, function: function as usize, _module: module.clone() })
        };
        let kernels: Vec<_> = names.into_iter().map(find).collect::<Result<_>>()?;
        Ok(kernels.try_into().expect("there is a kernel for each name"))
    }
}

impl Stream {
    /// Queues a kernel. An empty grid does nothing.
    ///
    /// # Safety
    /// `P` must have the layout of the kernel's parameter. All that the kernel reaches through it on this
    /// grid must stay allocated until the kernel is done.
    pub(crate) unsafe fn launch<P: Copy>(&self, kernel: &Kernel, grid: Grid, mut parameter: P) -> Result<()> {
        let Grid { blocks: (across, down), threads: (x, y), shared } = grid;
        if across == 0 || down == 0 {
            return Ok(());
        }
        let function = kernel.function as sys::Handle;
        let mut parameters = (&raw mut parameter).cast::<c_void>();
        // SAFETY: the caller's contract. The driver copies the parameter before it returns.
        self.call("launching a kernel", |stream| unsafe {
            sys::cuLaunchKernel(
                function,
                across,
                down,
                1,
                x,
                y,
                1,
                shared,
                stream,
                &mut parameters,
                ptr::null_mut(),
            )
        })
    }
}
