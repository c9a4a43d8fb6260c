//! The simulated device's checker finds each kind of fault that the other tests rely on it for.

use slidegate_core::Ledger;
use slidegate_cuda::{Grid, Pass, Probes};

use crate::rig;

#[test]
#[allow(unsafe_code)]
fn each_planted_fault_fails_its_launch() {
    assert!(!rig::on_real_gpu(), "the checker is a part of the simulated device: pass `--skip checker::`");
    let (device, probes) = (rig::device(), Probes { exact: true, times: None });
    let [kernel] = device.context().kernels(".entry faulty(", ["faulty"]).unwrap();
    let run = |fault: u64| {
        let bytes = &mut Ledger::default();
        // SAFETY: the simulated device stops a kernel before an access that is out of bounds.
        unsafe {
            let mut pass = Pass::start((&device, &probes), &[], [], [], 64, bytes)?;
            pass.launch(&kernel, Grid::line(1, 64), [pass.statuses, fault])?;
            pass.finish(false, bytes)
        }
    };
    for fault in 1..=6 {
        assert!(run(fault).is_err(), "fault {fault} went unseen");
        assert_eq!(run(0).unwrap(), [[(32..64).sum::<u32>(); 32], [(0..32).sum(); 32]].concat());
    }
}
