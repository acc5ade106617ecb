//! Measures the memory that servers use. A shared page counts once, and page tables count too.

use std::fs;

/// The memory of these processes and their children.
pub fn mebibytes(processes: &[u32]) -> f64 {
    processes.iter().copied().map(kibibytes).sum::<f64>() / 1024.0
}

fn kibibytes(process: u32) -> f64 {
    let read = |file: &str| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap();
    let figure = |file, name| -> f64 {
        read(file).split(name).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    let children = read(&format!("task/{process}/children"));
    let of_children: f64 = children.split_whitespace().map(|child| kibibytes(child.parse().unwrap())).sum();
    figure("smaps_rollup", "\nPss:") + figure("status", "VmPTE:") + of_children
}
