//! The forms of value that the settings of traces and of the profiler have in common.

use super::form::Scalar;
use anyhow::{Context, Result};
use hyper::Uri;
use percent_encoding::percent_decode_str;

pub struct Endpoint;

impl Scalar for Endpoint {
    type Value = Uri;

    fn parse(text: &str) -> Result<Uri> {
        let url = text.trim().parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        url.context("write a URL like `http://collector:4317`")
    }
}

pub struct Pairs;

impl Scalar for Pairs {
    type Value = Vec<(String, String)>;
    const TYPES: &[&str] = &["array", "string"];

    fn parse(text: &str) -> Result<Self::Value> {
        let pair = |item: &str| {
            let (key, value) = item.split_once('=').context("write `key=value`, with commas between")?;
            Ok((key.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned()))
        };
        text.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
    }
}

pub struct Ratio;

impl Scalar for Ratio {
    type Value = f64;
    const TYPES: &[&str] = &["number", "string"];

    fn parse(text: &str) -> Result<f64> {
        let ratio = text.trim().parse::<f64>().ok().filter(|ratio| !ratio.is_nan());
        ratio.map(|ratio| ratio.clamp(0.0, 1.0)).context("write a number from 0 to 1")
    }
}
