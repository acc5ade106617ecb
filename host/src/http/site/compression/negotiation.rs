//! Chooses a content coding from `Accept-Encoding`.

use crate::config::{Coding, Web};
use hyper::{HeaderMap, header};

/// The client's quality value, in thousandths, for each coding. It is 0 for one that the site does not offer.
#[derive(Clone, Copy, Default)]
pub struct Accepted([u16; 3]);

const FULL_WEIGHT: u16 = 1000;

impl Accepted {
    pub fn of(headers: &HeaderMap, web: &Web) -> Self {
        let lines = headers.get_all(header::ACCEPT_ENCODING).iter().filter_map(|line| line.to_str().ok());
        let (mut named, mut others) = ([None; 3], None);
        for item in lines.flat_map(|line| line.split(',')) {
            let mut parts = item.split(';').map(str::trim);
            let name = parts.next().unwrap_or_default();
            let given = parts.find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('='));
            let place = match Coding::ALL.into_iter().find(|coding| coding.name().eq_ignore_ascii_case(name)) {
                Some(coding) => &mut named[coding as usize],
                None if name == "*" => &mut others,
                None => continue,
            };
            place.get_or_insert(given.and_then(weight).unwrap_or(FULL_WEIGHT));
        }
        Self(Coding::ALL.map(|coding| named[coding as usize].or(others).filter(|_| web.level(coding) > 0).unwrap_or(0)))
    }

    /// The coding for a body that is compressed for one response. On a tie, the fastest wins.
    pub fn for_response(self) -> Option<Coding> {
        self.best([Coding::Zstd, Coding::Brotli, Coding::Gzip])
    }

    /// The coding for a compressed copy that is cached. On a tie, the one that compresses best wins.
    pub fn for_cached_copy(self) -> Option<Coding> {
        self.best([Coding::Brotli, Coding::Zstd, Coding::Gzip])
    }

    fn best(self, order: [Coding; 3]) -> Option<Coding> {
        let weight = |coding: &Coding| self.0[*coding as usize];
        order.into_iter().rev().max_by_key(weight).filter(|coding| weight(coding) > 0)
    }
}

fn weight(text: &str) -> Option<u16> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_valid =
        matches!(whole, "0" | "1") && fraction.len() <= 3 && fraction.bytes().all(|digit| digit.is_ascii_digit());
    format!("{whole}{fraction:0<3}").parse().ok().filter(|weight| is_valid && *weight <= FULL_WEIGHT)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn the_choice_is_offered_and_no_other_that_is_has_more_weight() {
        let names = prop::sample::select(&["br", "GZip", "zstd", "*", "identity", "deflate", ""][..]);
        let weights = [
            ("", 1000),
            (";q=0", 0),
            (" ; Q=0.000", 0),
            (";q=0.5", 500),
            (";q=0.125", 125),
            (";q=1.", 1000),
            (";q=0.0000", 1000),
            (";q=2", 1000),
            (";q=", 1000),
        ];
        let items = prop::collection::vec((names, prop::sample::select(weights.to_vec())), 0..6);
        property::check((items, 0..3u32), |(items, compression_zstd_level)| {
            let line: Vec<_> = items.iter().map(|(name, (text, _))| format!("{name}{text}")).collect();
            let headers = HeaderMap::from_iter([(header::ACCEPT_ENCODING, line.join(", ").parse()?)]);
            let web = Web { compression_zstd_level, ..config::Tenant::bare("").web };
            let given = |wanted: &str| {
                items.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, (_, weight))| *weight)
            };
            let weight =
                |coding: Coding| given(coding.name()).or(given("*")).filter(|_| web.level(coding) > 0).unwrap_or(0);
            let most = Coding::ALL.map(weight).into_iter().max().filter(|most| *most > 0);
            let accepted = Accepted::of(&headers, &web);
            prop_assert_eq!([accepted.for_response().map(weight), accepted.for_cached_copy().map(weight)], [most; 2]);
            Ok(())
        });
    }
}
