//! Async tasks, and shared state compared with Redis.

use crate::load::median;
use crate::support::in_parallel;
use crate::support::services::Service;
use std::hint::black_box;
use std::time::Instant;

/// The best speed-up that two threads get on this machine, whose virtual cores may share a physical one.
fn gain_of_two_threads() -> f64 {
    let compute = |_| (0..50_000_000u64).fold(0, |sum, step| black_box(sum + step % 7));
    let start = Instant::now();
    black_box([compute(0), compute(1)]);
    let in_sequence = start.elapsed();
    in_parallel(2, compute);
    in_sequence.div_duration_f64(start.elapsed() - in_sequence)
}

pub fn run() {
    let redis = Service::redis();
    let kraal = crate::kraal(1, &format!("async_workers = 2\n{}", redis.keys()));
    // The first round starts the async workers, and is discarded.
    let rounds = Vec::from_iter((0..22).map(|_| kraal.request_to("classic", "/tasks.php").send().json())).split_off(1);
    let times = |name| rounds.iter().map(move |round| round[name].as_f64().unwrap());
    println!("\nDispatch and await of an empty task: {:.0} µs", median(times("empty task")));
    println!("Two native threads end {:.2} times sooner than one", median((0..21).map(|_| gain_of_two_threads())));
    println!("\n| Work | µs | Beside | µs | Ratio | Range |\n|---|--:|---|--:|--:|--:|");
    for (ours, peer) in [("as tasks", "in sequence"), ("add", "add in Redis"), ("read", "read in Redis")] {
        let ratios = || times(peer).zip(times(ours)).map(|(peer, ours)| peer / ours);
        let min = ratios().fold(f64::MAX, f64::min);
        let max = ratios().fold(0.0, f64::max);
        let our_time = median(times(ours));
        let peer_time = median(times(peer));
        let ratio = median(ratios());
        println!("| {ours} | {our_time:.2} | {peer} | {peer_time:.2} | {ratio:.2} | {min:.2} to {max:.2} |");
    }
}
