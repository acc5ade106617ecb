//! Draws the ratios of a run as an SVG bar chart, on a logarithmic scale.

use std::path::Path;
use std::sync::Mutex;

static BARS: Mutex<Vec<(String, f64)>> = Mutex::new(Vec::new());

const ROW_HEIGHT: usize = 22;

/// The x coordinate of a ratio of 1.
const PEER_X: f64 = 340.0;
const PIXELS_PER_DOUBLING: f64 = 72.0;

pub fn add(label: &str, ratio: f64) {
    BARS.lock().unwrap().push((label.to_owned(), ratio));
}

pub fn write() {
    let bars = BARS.lock().unwrap();
    let bar = |(row, (label, ratio)): (usize, &(String, f64))| {
        let top = ROW_HEIGHT * (row + 1) + 8;
        let end = PEER_X + ratio.log2() * PIXELS_PER_DOUBLING;
        let left = end.min(PEER_X);
        let width = (end - PEER_X).abs();
        let line = top + 13;
        let colour = if *ratio < 1.0 { "#d55e00" } else { "#0072b2" };
        let text_x = left + width + 6.0;
        format!(
            "<text x='8' y='{line}'>{label}</text><text x='{text_x:.0}' y='{line}'>{ratio:.2}×</text>\
             <rect x='{left:.0}' y='{top}' width='{width:.0}' height='16' fill='{colour}'/>\n"
        )
    };
    let height = ROW_HEIGHT * (bars.len() + 2);
    let rows = bars.iter().enumerate().map(bar).collect::<String>();
    let chart = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='760' height='{height}' fill='white'/>\n\
         <text x='{PEER_X}' y='18' text-anchor='middle'>nginx + PHP-FPM</text>\n\
         {rows}<path d='M{PEER_X} 24V{}' stroke='black'/>\n</svg>\n",
        height - 8
    );
    if !bars.is_empty() {
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("speed.svg");
        std::fs::write(&file, chart).unwrap();
        println!("\nThe chart is {}", file.display());
    }
}
