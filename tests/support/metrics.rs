//! Reads values from a scrape of `/metrics`.

use super::Server;

/// Sums the samples that a selector such as `name label="value"` matches. Returns `None` if it matches none.
pub fn read(scrape: &str, selector: &str) -> Option<f64> {
    let (name, labels) = selector.split_once(' ').unwrap_or((selector, ""));
    let matches =
        |series: &str| series.split('{').next() == Some(name) && labels.split(' ').all(|label| series.contains(label));
    let samples = scrape.lines().filter_map(|line| line.rsplit_once(' ')).filter(|(series, _)| matches(series));
    samples.map(|(_, value)| value.parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
}

/// Scrapes the server, and reads `selector` from the result.
pub fn current(server: &Server, selector: &str) -> Option<f64> {
    read(&server.internal("/metrics").text(), selector)
}
