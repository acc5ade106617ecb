//! Async tasks, and shared state beside Redis.

use crate::load::median;
use crate::support::services::Service;

pub fn run() {
    let redis = Service::redis();
    let kraal = crate::kraal(1, &format!("async_workers = 2\n{}", redis.keys()));
    // The first starts the workers.
    let rounds = Vec::from_iter((0..8).map(|_| kraal.request_to("classic", "/tasks.php").send().json())).split_off(1);
    let times = |name| rounds.iter().map(move |round| round[name].as_f64().unwrap());
    println!("\nDispatch and await of an empty task: {:.0} µs", median(times("empty task")));
    println!("\n| Work | µs | Beside | µs | Ratio | Least to most |\n|---|--:|---|--:|--:|--:|");
    for (ours, peer) in [("as tasks", "in sequence"), ("add", "add in Redis"), ("read", "read in Redis")] {
        let ratios = || times(peer).zip(times(ours)).map(|(peer, ours)| peer / ours);
        let (least, most) = (ratios().fold(f64::MAX, f64::min), ratios().fold(0.0, f64::max));
        let (our_time, peer_time, ratio) = (median(times(ours)), median(times(peer)), median(ratios()));
        println!("| {ours} | {our_time:.2} | {peer} | {peer_time:.2} | {ratio:.2} | {least:.2} to {most:.2} |");
    }
}
