//! Reads figures from a scrape of `/metrics`.

use super::Server;

/// The sum of the samples that a selector like `name label="value"` matches. None if there is none.
pub fn read(scrape: &str, selector: &str) -> Option<f64> {
    let (name, labels) = selector.split_once(' ').unwrap_or((selector, ""));
    let matches =
        |series: &str| series.split('{').next() == Some(name) && labels.split(' ').all(|label| series.contains(label));
    let samples = scrape.lines().filter_map(|line| line.rsplit_once(' ')).filter(|(series, _)| matches(series));
    samples.map(|(_, value)| value.parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
}

pub fn now(server: &Server, selector: &str) -> Option<f64> {
    read(&server.internal("/metrics").text(), selector)
}
