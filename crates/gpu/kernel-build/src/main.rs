//! Compiles each kernel to the PTX that is committed beside it, with the pinned NVRTC.
//!
//! With `--check` it writes nothing, and fails if the committed PTX is not what the source gives.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::{fs, ptr};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use slidegate_libraries::Group;

type Program = *mut c_void;
type Strings = *const *const c_char;

/// Turing is the oldest GPU that we support. The driver compiles the PTX for anything later.
const TARGET: &std::ffi::CStr = c"--gpu-architecture=compute_75";

/// The folders of kernels, from this crate's. A kernel may include the headers of any of them.
const FOLDERS: [&str; 2] = ["../cuda/kernels", "../kernels/kernels"];

fn folders() -> [PathBuf; 2] {
    FOLDERS.map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))
}

fn compile(nvrtc: &Library, source: &str) -> Result<String> {
    let source = CString::new(source)?;
    let [shared, own] = folders().map(|folder| CString::new(format!("-I{}", folder.display())));
    let (shared, own) = (shared?, own?);
    let options = [TARGET.as_ptr(), shared.as_ptr(), own.as_ptr()];
    // SAFETY: the signatures are those of nvrtc.h, every pointer outlives its call, and each text
    // buffer has the size that NVRTC asked for. The process ends soon, so programs are not destroyed.
    unsafe {
        type Create = unsafe extern "C" fn(
            *mut Program,
            *const c_char,
            *const c_char,
            c_int,
            Strings,
            Strings,
        ) -> c_int;
        let mut program = ptr::null_mut();
        let create = nvrtc.get::<Create>("nvrtcCreateProgram")?;
        ensure!(
            create(&mut program, source.as_ptr(), ptr::null(), 0, ptr::null(), ptr::null()) == 0,
            "no program"
        );
        let text = |name: &str| -> Result<String> {
            let mut size = 0;
            nvrtc.get::<unsafe extern "C" fn(Program, *mut usize) -> c_int>(format!("{name}Size"))?(
                program, &mut size,
            );
            let mut bytes = vec![0; size];
            nvrtc.get::<unsafe extern "C" fn(Program, *mut u8) -> c_int>(name)?(program, bytes.as_mut_ptr());
            Ok(String::from_utf8(bytes)?.trim_end_matches('\0').to_owned())
        };
        let compile =
            nvrtc.get::<unsafe extern "C" fn(Program, c_int, Strings) -> c_int>("nvrtcCompileProgram")?;
        ensure!(compile(program, 3, options.as_ptr()) == 0, "{}", text("nvrtcGetProgramLog")?);
        text("nvrtcGetPTX")
    }
}

fn load_nvrtc() -> Result<Vec<Library>> {
    let folder = slidegate_libraries::ensure(Group::Nvrtc, None)?.join("nvidia/cuda_nvrtc/lib");
    let mut paths: Vec<_> = fs::read_dir(&folder)?.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libnvrtc-builtins.so"))
    });
    // NVRTC opens its built-ins by bare name, which works once they are loaded.
    paths.push(folder.join("libnvrtc.so.12"));
    // SAFETY: these are NVIDIA's libraries, whose initialisers have no preconditions.
    paths.iter().map(|path| Ok(unsafe { Library::new(path) }?)).collect()
}

fn main() -> Result<()> {
    let check = std::env::args().any(|argument| argument == "--check");
    let libraries = load_nvrtc()?;
    let nvrtc = libraries.last().context("NVRTC is not installed")?;
    let [shared, own] = folders().map(fs::read_dir);
    let mut sources = shared?.chain(own?).map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    // NVRTC numbers calls on from one program to the next, so the PTX depends on the order.
    sources.sort();
    for source in sources {
        if source.extension().is_some_and(|extension| extension == "cu") {
            let ptx = compile(nvrtc, &fs::read_to_string(&source)?)
                .with_context(|| source.display().to_string())?;
            let path = source.with_extension("ptx");
            if check {
                ensure!(fs::read_to_string(&path)? == ptx, "{} is stale: run `just kernels`", path.display());
            } else if fs::read_to_string(&path).ok().as_ref() != Some(&ptx) {
                fs::write(&path, ptx)?;
            }
        }
    }
    Ok(())
}
