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
///
/// `wp_is_mobile()` prefers the client hint, but WordPress before 6.4 and many plugins read only `User-Agent`. So both
/// count, or a client in which they disagree could plant a phone's page for everyone.
pub fn kind_of_client(headers: &HeaderMap) -> u8 {
    let mut agents = headers.get_all(header::USER_AGENT).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let names_a_phone = agents.any(|line| MOBILE_WORDS.iter().any(|word| line.contains(word)));
    let mut hints = headers.get_all("sec-ch-ua-mobile").iter();
    // PHP gets several lines as one, which is then not `?1`.
    let is_mobile = hints.next().map_or(names_a_phone, |hint| hint == "?1" && hints.next().is_none());
    let mut types = headers.get_all(header::ACCEPT).iter().chain(headers.get_all(header::CONTENT_TYPE));
    let wants_json = types.any(|line| line.as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"json")));
    let traits = [is_mobile, names_a_phone, wants_json, headers.contains_key("x-requested-with")];
    traits.into_iter().fold(0, |kind, has| kind << 1 | u8::from(has))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_of_one_kind_only_if_wordpress_of_any_version_takes_them_so() {
        let kind = |text: &str| {
            let lines = text.lines().filter_map(|line| line.split_once(": "));
            kind_of_client(&lines.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect())
        };
        let kinds = [
            ["user-agent: Firefox\naccept: text/html", "user-agent: Chrome\nsec-ch-ua-mobile: ?0"],
            ["user-agent: Mobile Safari", "user-agent: Android\nsec-ch-ua-mobile: ?1"],
            ["user-agent: Android\nsec-ch-ua-mobile: ?0", "user-agent: Kindle\nsec-ch-ua-mobile: "],
            ["user-agent: Chrome\nsec-ch-ua-mobile: ?1", "sec-ch-ua-mobile: ?1"],
            ["accept: application/activity+JSON", "content-type: application/json"],
        ];
        let kinds = kinds.map(|clients| clients.map(kind));
        for (index, [one, other]) in kinds.iter().enumerate() {
            assert!(one == other && kinds[..index].iter().all(|earlier| earlier[0] != *one), "{index}");
        }
    }
}
