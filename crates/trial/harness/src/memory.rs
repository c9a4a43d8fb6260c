//! A contender's memory, as the kernel and the driver see it from outside its process.

use std::fs;
use std::sync::LazyLock;

use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;
use slidegate_evidence::Memory;

pub(crate) static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());

fn field_bytes(process: u32, file: &str, field: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{process}/{file}")).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix(field))?;
    line.split_whitespace().next()?.parse::<u64>().ok().map(|kilobytes| kilobytes << 10)
}

pub(crate) fn descendants(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    let children =
        lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|child| child.parse().ok());
    children.flat_map(|child| std::iter::once(child).chain(descendants(child))).collect()
}

/// The driver maps page-locked memory shared, from `/dev/zero` or from its control device.
fn pinned(process: u32) -> Option<u64> {
    let size = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
    };
    let maps = fs::read_to_string(format!("/proc/{process}/maps")).ok()?;
    let locked = |line: &&str| {
        line.contains(" rw-s ") && (line.contains(" /dev/zero") || line.ends_with(" /dev/nvidiactl"))
    };
    Some(if maps.contains("/dev/nvidia") { maps.lines().filter(locked).filter_map(size).sum() } else { 0 })
}

/// `None` when the process has a GPU open that NVML does not charge to it, as happens in some containers.
fn device(process: u32, family: &[u32]) -> Option<u64> {
    let charged = NVML.as_ref().and_then(|nvml| {
        let gpus = (0..nvml.device_count().ok()?).filter_map(|index| nvml.device_by_index(index).ok());
        let users = gpus.flat_map(|gpu| gpu.running_compute_processes().unwrap_or_default());
        let ours = users.filter(|user| user.pid == process || family.contains(&user.pid));
        ours.filter_map(|user| {
            if let UsedGpuMemory::Used(bytes) = user.used_gpu_memory { Some(bytes) } else { None }
        })
        .reduce(|a, b| a + b)
    });
    charged.or_else(|| (pinned(process) == Some(0)).then_some(0))
}

/// Starts the kernel's record of the process's peak resident memory afresh.
pub(crate) fn reset_peak(process: u32) {
    // Where this is refused, the peak covers the process's whole life, which can only overstate.
    let _ = fs::write(format!("/proc/{process}/clear_refs"), "5");
}

/// Host memory at its peak, with the private memory of any children; pinned and device memory as they are now.
pub(crate) fn sample(process: u32) -> Memory {
    let family = descendants(process);
    let children: u64 = family.iter().filter_map(|&child| field_bytes(child, "status", "RssAnon:")).sum();
    let host = field_bytes(process, "status", "VmHWM:").map(|own| own + children);
    Memory { host, pinned: pinned(process), device: device(process, &family) }
}

/// What the process alone holds now.
pub(crate) fn current(process: u32) -> Memory {
    Memory {
        host: field_bytes(process, "status", "VmRSS:"),
        pinned: pinned(process),
        device: device(process, &[]),
    }
}

/// The host memory that a forked process does not share with its parent.
pub(crate) fn private(process: u32) -> Option<u64> {
    field_bytes(process, "smaps_rollup", "Private_Dirty:")
}

pub(crate) fn larger(a: Memory, b: Memory) -> Memory {
    Memory { host: a.host.max(b.host), pinned: a.pinned.max(b.pinned), device: a.device.max(b.device) }
}
