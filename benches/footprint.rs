//! Measures the memory and the CPU time that servers use, each with its child processes.

use std::fs;

/// A shared page counts once, and page tables count too.
pub fn mebibytes(processes: &[u32]) -> f64 {
    processes.iter().copied().map(kibibytes).sum::<f64>() / 1024.0
}

fn kibibytes(process: u32) -> f64 {
    let figure = |file, name| -> f64 {
        read(process, file).split(name).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    };
    let of_children: f64 = children(process).into_iter().map(kibibytes).sum();
    figure("smaps_rollup", "\nPss:") + figure("status", "VmPTE:") + of_children
}

/// User and system time so far, of all threads.
pub fn cpu_seconds(processes: &[u32]) -> f64 {
    let mut seconds = 0.0;
    for &process in processes {
        let stat = read(process, "stat");
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        let ticks: f64 = user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum();
        seconds += ticks / rustix::param::clock_ticks_per_second() as f64 + cpu_seconds(&children(process));
    }
    seconds
}

fn children(process: u32) -> Vec<u32> {
    read(process, &format!("task/{process}/children")).split_whitespace().map(|id| id.parse().unwrap()).collect()
}

fn read(process: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{process}/{file}")).unwrap()
}
