//! The Apache that Kraal stands for: its version, its modules, and the directives that it leaves alone.

use super::syntax::keyword;

/// The version that `<IfVersion>` is compared with.
const VERSION: [u32; 3] = [2, 4, 62];

/// The modules that `<IfModule>` finds, beside PHP's and those for authentication: those of a usual shared host.
const MODULES: [&str; 17] = [
    "access_compat",
    "actions",
    "alias",
    "autoindex",
    "core",
    "deflate",
    "dir",
    "env",
    "expires",
    "filter",
    "headers",
    "mime",
    "negotiation",
    "rewrite",
    "setenvif",
    "ssl",
    "version",
];

/// The directives whose names a typing error must not disable.
const GUARDS: [&str; 6] = ["require", "deny", "order", "rewriterule", "rewriteengine", "redirectmatch"];

/// The result of a section that Apache decides while parsing, such as `<IfModule>`. `None` for any other section.
pub fn condition(name: &str, words: &[Vec<u8>]) -> Option<bool> {
    let text = keyword(&words.concat());
    let (is_negated, text) = text.strip_prefix('!').map_or((false, &*text), |rest| (true, rest));
    let holds = match name {
        "ifmodule" => {
            let module = module_name(text);
            MODULES.contains(&module) || module.starts_with("auth") || module.starts_with("php")
        }
        "ifdefine" => false,
        "ifversion" => {
            let (operator, number) = text.split_at(text.find(|letter: char| letter.is_ascii_digit())?);
            let mut wanted = [0; 3];
            for (part, digits) in wanted.iter_mut().zip(number.split('.')) {
                *part = digits.parse().ok()?;
            }
            match operator {
                "" | "=" | "==" => VERSION == wanted,
                ">" => VERSION > wanted,
                ">=" => VERSION >= wanted,
                "<" => VERSION < wanted,
                "<=" => VERSION <= wanted,
                _ => return None,
            }
        }
        _ => return None,
    };
    Some(holds != is_negated)
}

fn module_name(text: &str) -> &str {
    text.trim_start_matches("mod_").trim_end_matches(".c").trim_end_matches("_module")
}

/// Whether an `<IfModule>` names the module of an earlier PHP. Its guards still count, but its settings do not.
pub fn is_earlier_php(words: &[Vec<u8>]) -> bool {
    ["php4", "php5", "php7"].contains(&module_name(&keyword(&words.concat())))
}

/// Whether Kraal does on its own what a directive asks for, or the directive changes nothing that a client can see.
pub fn is_needless(name: &str, words: &[&str]) -> bool {
    match name {
        "setoutputfilter" | "addoutputfilter" | "addoutputfilterbytype" => words
            .first()
            .is_some_and(|filters| filters.split(';').all(|filter| filter == "deflate" || filter == "brotli_compress")),
        "checkspelling" => words == ["off"],
        "cgipassauth"
        | "fileetag"
        | "serversignature"
        | "indexignore"
        | "indexoptions"
        | "enablemmap"
        | "enablesendfile"
        | "authbasicauthoritative"
        | "fcgidwrapper"
        | "passenv" => true,
        _ => false,
    }
}

/// Whether a directive that is not known may be meant to keep someone out.
pub fn may_guard(name: &str, words: &[&str]) -> bool {
    let is_misspelt = |guard: &&str| name.len() < 16 && strsim::damerau_levenshtein(name, guard) <= 1 + guard.len() / 6;
    GUARDS.iter().any(is_misspelt)
        || ["require", "deny"].iter().any(|part| name.contains(part))
        || ["allowmethods", "secrule", "secfilter", "secfilterselective", "passengerapproot"].contains(&name)
        || matches!(words, ["from", "all", ..] | ["all", "denied", ..] | ["valid-user", ..])
        || matches!((name, words), ("sslverifyclient", ["require" | "on"]) | ("mellonenable", ["auth"]))
}
