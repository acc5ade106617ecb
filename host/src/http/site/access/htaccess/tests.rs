//! Properties of the access rules. The cases that are compared with Apache's answers are among the black-box tests.

use super::example::evaluate;
use crate::http::site::disk::Stop;
use crate::property;
use proptest::prelude::*;

const TARGET: &str = "(/sub)?/(a\\.txt|b\\.php|b\\.php/c|page|)(\\?x=1)?";

/// The status of the denial, if there is one, and whether an unknown condition caused it.
fn denial(root: &str, sub: &str, method: &str, target: &str) -> Option<(u16, bool)> {
    let request = hyper::Request::builder().method(method).uri(target).body(()).expect("the request is valid");
    let outcome = evaluate([root.as_bytes(), sub.as_bytes()], request, [192, 0, 2, 1].into());
    outcome.expect("the files are small").err().map(|denial| (denial.status.as_u16(), denial.unknown.is_some()))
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
        let unknown = with("valid-user", "example.com");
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
fn any_directives_are_evaluated_within_the_budget() {
    let name =
        "Require|Deny from|Redirect 404|RedirectMatch 403|SetEnvIf|RewriteCond|RewriteRule|RewriteBase|<Files|</Files>";
    let word = "\\^|\\(\\.\\*\\)|\\$1\\$1|%1|%\\{ENV:a\\}|%\\{|\\.\\./|-|-f|!|=|\\[|\\[(N|L|F|C|OR|S=9|E=a:\\$0)\\]|>|1\\.2/99|a=\\$1|\"|é";
    property::check((format!("(({name})( ({word}){{1,2}}){{0,3}}\n){{1,4}}").as_str(), TARGET), |(text, target)| {
        let text = format!("RewriteEngine on\n{text}");
        let request = hyper::Request::get(target).body(())?;
        if let Ok(Ok(Some(rewritten))) = evaluate([text.as_bytes(); 2], request, [192, 0, 2, 1].into()) {
            prop_assert!(rewritten.path.starts_with(b"/"));
            prop_assert!(!rewritten.path.split(|byte| *byte == b'/').any(|segment| segment == b".."));
        }
        Ok(())
    });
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
        assert_eq!(evaluate([text.as_bytes(); 2], request, [192, 0, 2, 1].into()).err(), Some(Stop::OverBudget));
    }
}
