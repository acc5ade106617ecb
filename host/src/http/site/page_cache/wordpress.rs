//! What the cache must know about WordPress, which sends no `Vary`. Its side is `capability/page_cache/wordpress.php`.

use hyper::{HeaderMap, header};

/// Cookies that scripts in the browser or a CDN set for themselves, and those that WordPress leaves after a logout.
/// Any other cookie may change a page, as those of logins, commenters, post passwords and carts do.
#[rustfmt::skip]
pub const IGNORED_COOKIES: [&str; 35] = [
    "_ga", "_ga_*", "_gid", "_gat*", "_gac_*", "_gcl_*", "__utm*", "__gads", "__gpi", "__eoi",
    "_fbp", "_fbc", "_pin_unauth", "_ttp", "_tt_enable_cookie", "_uetsid", "_uetvid",
    "_pk_*", "_hj*", "_clck", "_clsk", "_ym_*", "__hstc", "__hssc", "__hssrc", "sbjs_*", "tk_ai", "tk_qs",
    "__cf_bm", "_cfuvid", "cf_clearance", "__stripe_mid", "__stripe_sid",
    "wordpress_test_cookie", "wp-settings-*",
];

/// The words in `User-Agent` by which `wp_is_mobile()` goes.
const MOBILE_WORDS: [&str; 7] = ["Mobile", "Android", "Silk/", "Kindle", "BlackBerry", "Opera Mini", "Opera Mobi"];

/// Sorts clients by what themes and plugins ask about them: whether they are mobile, want JSON, or are a script.
pub fn kind_of_client(headers: &HeaderMap) -> u8 {
    let has = |name, words: &[&str]| {
        let mut lines = headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        lines.any(|line| words.iter().any(|word| line.contains(word)))
    };
    let mut hints = headers.get_all("sec-ch-ua-mobile").iter();
    let is_mobile = match hints.next() {
        // PHP gets several lines as one, which is then not `?1`.
        Some(hint) => hint == "?1" && hints.next().is_none(),
        None => has(header::USER_AGENT, &MOBILE_WORDS),
    };
    let wants_json = has(header::ACCEPT, &["json"]) || has(header::CONTENT_TYPE, &["json"]);
    u8::from(is_mobile) | u8::from(wants_json) << 1 | u8::from(headers.contains_key("x-requested-with")) << 2
}
