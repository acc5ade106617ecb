//! Properties of the directives. The cases that are compared with Apache's answers are among the black-box tests.

use super::Outcome;
use super::example::{Evaluation, context, evaluate};
use super::memo::Memos;
use crate::config::Limit;
use crate::http::site::disk::{Epoch, Stop};
use crate::limits::quota::Quota;
use crate::property;
use proptest::prelude::*;

const TARGET: &str = "(/sub)?/(a\\.txt|b\\.php|b\\.php/c|page|)(\\?x=1)?";

/// The status of the denial, if there is one, and whether an unknown condition caused it.
fn denial(root: &str, sub: &str, method: &str, target: &str) -> Option<(u16, bool)> {
    let request = hyper::Request::builder().method(method).uri(target).body(()).expect("the request is valid");
    match evaluate([root.as_bytes(), sub.as_bytes()], &context(request)).expect("the files are small").outcome {
        Outcome::Answered(answer) => Some((answer.status.as_u16(), answer.unknown.is_some())),
        Outcome::Passed { .. } => None,
    }
}

/// Guards within sections. `WHO` stands for a requirement, and `HOST` for a host.
fn guards() -> impl Strategy<Value = String> {
    let requirement = "Require (not )?(all granted|all denied|ip 192\\.0\\.2|ip 10\\.0\\.0\\.0/8|method POST|WHO)";
    let line = format!("({requirement}|(Allow|Deny) from (all|HOST)|Order (allow,deny|deny,allow)|Satisfy any)\n");
    prop::string::string_regex(&line).expect("the pattern is valid").prop_recursive(3, 12, 3, |inner| {
        let tag = "RequireAll|RequireAny|RequireNone|Limit POST|Files \\*\\.php|If \"%\\{QUERY_STRING\\} == 'x=1'\"|IfModule !?mod_rewrite\\.c";
        (tag, prop::collection::vec(inner, 1..4)).prop_map(|(tag, body)| {
            format!("<{tag}>\n{}</{}>\n", body.concat(), tag.split(' ').next().unwrap_or_default())
        })
    })
}

#[test]
fn what_cannot_be_evaluated_never_grants_more_than_it_could() {
    let caused_by_unknown = std::cell::Cell::new(0);
    property::check((guards(), guards(), "GET|POST", TARGET), |(root, sub, method, target)| {
        let with = |who, host| {
            let [root, sub] = [&root, &sub].map(|text| text.replace("WHO", who).replace("HOST", host));
            denial(&root, &sub, &method, &target)
        };
        let unknown = with("ldap-user ada", "example.com");
        let known = [("all granted", "all"), ("all granted", "none"), ("all denied", "all"), ("all denied", "none")];
        let denials = known.into_iter().filter_map(|(who, host)| with(who, host)).count();
        prop_assert!(unknown.is_some() || denials == 0);
        // A denial that an unknown condition has caused must say so.
        if unknown.is_some() && denials < known.len() {
            caused_by_unknown.set(caused_by_unknown.get() + 1);
            prop_assert_eq!(unknown, Some((403, true)));
        }
        Ok(())
    });
    assert!(caused_by_unknown.get() > 20);
}

#[test]
fn a_denial_holds_below_whatever_else_a_deeper_file_does() {
    let denials = "Require all denied|Deny from all|Order allow,deny|RedirectMatch 403 \\^|<Files \\*>\nRequire valid-user\n</Files>";
    let others = "(Options -Indexes\n|RewriteEngine o(n|ff)\n|RewriteRule \\^ - \\[L\\]\n|<If a>\nRequire all granted\n</If>\n){0,4}";
    property::check((denials, others, TARGET), |(root, sub, target)| {
        prop_assert_eq!(denial(&root, &sub, "GET", &target).map(|(status, _)| status), Some(403));
        Ok(())
    });
}

#[test]
fn any_directives_end_within_the_budget_and_leave_the_framing_alone() {
    let name = "Require( expr)?|Deny from|Redirect( 404)?|RedirectMatch|SetEnvIf|SetEnv|Rewrite(Cond|Rule|Rule \\^|Base)|\
        Header( always)? (set|edit\\*|merge) (X-A|Content-Length)|RequestHeader append|ErrorDocument 404|DirectoryIndex|\
        AddType|ExpiresDefault|php_value";
    let word = "\\^|\\(\\.\\*\\)|\\$1\\$1|%1|%\\{ENV:a\\}|%\\{|\\.\\./|/|\\?|#|-|-f|!|=|\\[|\
        \\[(N|L|F|R|B|C|OR|QSA|S=9|E=a:\\$0|CO=a:\\$0:b:9)\\]|>|1\\.2/99|a=\\$1|a://|\"|é";
    let targets = "(/sub)?/(a\\.txt|%0D%0A|%20|b\\.php/c|)(\\?x=1)?";
    property::check((format!("(({name})( ({word}){{1,2}}){{0,3}}\n){{1,4}}").as_str(), targets), |(text, target)| {
        let text = format!("RewriteEngine on\nExpiresActive on\n{text}");
        let request = context(hyper::Request::get(target).body(())?);
        let Ok(Evaluation { outcome, response, .. }) = evaluate([text.as_bytes(); 2], &request) else { return Ok(()) };
        prop_assert!(!response.headers().contains_key("content-length"));
        if let Outcome::Passed { path, query } = outcome {
            prop_assert!(path.is_none_or(|path| path.starts_with(b"/")));
            prop_assert!(query.iter().flatten().all(|byte| *byte > b' '));
        }
        Ok(())
    });
}

#[test]
fn a_redirect_to_a_path_stays_on_the_site_whatever_the_request() {
    let rules =
        "RewriteRule (\\^|\\^x)\\(\\.\\*\\) /?\\$1 \\[R(,NE)?\\]|RedirectMatch \\^/x\\(\\.\\*\\) /\\$1|Redirect /x /";
    property::check((rules, "/x(/|%2F|%5C|@|a|:|%0A){0,5}"), |(rule, target)| {
        let text = format!("RewriteEngine on\n{rule}");
        let evaluation = evaluate([text.as_bytes(); 2], &context(hyper::Request::get(target).body(())?));
        if let Ok(Evaluation { outcome: Outcome::Answered(answer), .. }) = evaluation {
            prop_assert!(answer.header.is_some_and(|(_, url)| url.as_bytes().starts_with(b"http://localhost/")));
        }
        Ok(())
    });
}

#[test]
fn a_remembered_pass_is_recalled_only_for_a_request_that_would_pass_too() {
    let line = "RewriteCond %\\{(QUERY_STRING|THE_REQUEST|HTTP_REFERER|REQUEST_METHOD|ENV:a)\\} !?(x|HEAD)\nRewriteRule \\^ - \\[F\\]|\
        SetEnvIf Referer x a=x|Require (method POST|env a|all granted)|RewriteRule \\^ - \\[E=a:%\\{QUERY_STRING\\}\\]|\
        <If \"-n req\\('referer'\\)\">\nDeny from all\n</If>|<Limit POST>\nDeny from all\n</Limit>";
    let requests = ("GET|HEAD|POST", "(\\?[xy])?", "[xy]?");
    let recalled = std::cell::Cell::new(0);
    property::check((format!("(({line})\n){{1,3}}").as_str(), [requests, requests]), |(text, requests)| {
        let text = format!("RewriteEngine on\n{text}");
        let [first, second] = requests.map(|(method, query, referer)| {
            let request = hyper::Request::builder().method(&*method).uri(format!("/a.txt{query}"));
            let request = if referer.is_empty() { request } else { request.header("referer", referer) };
            context(request.body(()).expect("the request is valid"))
        });
        let [one, other] = [&first, &second].map(|it| evaluate([text.as_bytes(); 2], it).expect("the file is small"));
        let memos = Memos::new(Quota::new(Limit::Memory, Some(1u64 << 20)).into());
        let epoch = Epoch { began: std::time::Instant::now(), changes: 0 };
        if matches!(one.outcome, Outcome::Passed { .. }) {
            memos.keep(b"a.txt", epoch, &first, &one.observed, None);
        }
        if memos.recall(b"a.txt", epoch, &second).is_some() {
            recalled.set(recalled.get() + 1);
            prop_assert!(matches!(other.outcome, Outcome::Passed { .. }), "it is denied");
        }
        prop_assert!(memos.recall(b"a.txt", Epoch { changes: 1, ..epoch }, &first).is_none(), "a file has changed");
        Ok(())
    });
    assert!(recalled.get() > 10);
}

#[test]
fn a_branch_is_taken_if_its_expression_holds() {
    let terms = prop::sample::select(vec![
        ("true", true),
        ("false", false),
        ("%{REQUEST_URI} =~ m#^/A\\.#i", true),
        ("%{request_uri} !~ /txt$/", false),
        ("%{REQUEST_METHOD}=='GET'", true),
        ("'x=1' != %{QUERY_STRING}", false),
        ("-z %{HTTP:Origin}", true),
        ("-n %{HTTP_REFERER}", false),
        ("-R '192.0.2.0/24'", true),
        ("10 -lt 9", false),
        ("toupper('%{QUERY_STRING}' . 'y') in {'a', 'X=1Y'}", true),
        ("-d %{REQUEST_FILENAME}", false),
    ]);
    let expressions = terms.prop_map(|(text, holds)| (text.to_owned(), holds)).prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            ("!|not ", inner.clone()).prop_map(|(not, (text, holds))| (format!("{not}({text})"), !holds)),
            [inner.clone(), inner.clone(), inner]
                .prop_map(|[a, b, c]| (format!("({}) || ({}) and ({})", a.0, b.0, c.0), a.1 || b.1 && c.1)),
        ]
    });
    property::check([expressions.clone(), expressions], |[(first, is_first), (second, is_second)]| {
        let text = format!(
            "<If \"{first}\">\nRedirect 401 /\n</If>\n<ElseIf \"{second}\">\nRedirect 402 /\n</ElseIf>\n\
            <Else>\nRedirect 404 /\n</Else>"
        );
        let status = [(is_first, 401), (is_second, 402)].iter().find(|(holds, _)| *holds).map_or(404, |taken| taken.1);
        prop_assert_eq!(denial(&text, "", "GET", "/a.txt?x=1"), Some((status, false)));
        Ok(())
    });
}

#[test]
fn any_text_is_a_condition_or_is_unknown() {
    let guarded = |text: &str| {
        let rules = format!("<If \"{text}\">\nDeny from all\n</If>\n<Else>\nDeny from all\n</Else>");
        denial(&rules, "", "GET", "/a.txt")
    };
    property::check("(!|\\(|\\)|true|&&|%\\{|HTTPS\\}|=~|==|m|#|/|'|-n|é| ){0,10}", |text| {
        prop_assert_eq!(guarded(&text).map(|(status, _)| status), Some(403));
        Ok(())
    });
    assert_eq!(guarded(&format!("{}true", "!".repeat(5000))), Some((403, true)));
}

#[test]
fn rules_that_loop_or_grow_end_with_the_budget() {
    for rule in ["^ - [N]", "(.*) $1$1 [N]", "^ - [N,E=a:%{ENV:a}%{ENV:a}a]"] {
        let text = format!("RewriteEngine on\nRewriteRule {rule}");
        let request = hyper::Request::get("/page").body(()).expect("the request is valid");
        assert_eq!(evaluate([text.as_bytes(); 2], &context(request)).err(), Some(Stop::OverBudget));
    }
}
