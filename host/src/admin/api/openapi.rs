//! The API's OpenAPI description.

use super::{ApiRequest, Outcome, ok};
use crate::admin::Admin;
use crate::config;
use serde_json::Value as Json;

/// `openapi.json`, with the keys of a tenant filled in from the manifest's schema.
pub fn description() -> Json {
    let mut description: Json = serde_json::from_str(include_str!("openapi.json")).expect("a unit test parses it");
    let mut tenant = config::schema()["$defs"]["tenant"].take();
    let declaration = &mut description["components"]["schemas"]["Declaration"];
    tenant["description"] = declaration["description"].take();
    *declaration = tenant;
    description
}

pub fn get(_: &Admin, _: &ApiRequest) -> Outcome {
    ok(description())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admin::api::routes::ROUTES;
    use std::collections::BTreeSet;

    #[test]
    fn the_description_has_exactly_the_routes() {
        let description = description();
        let described = description["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
            let methods = item.as_object().unwrap().keys().filter(|key| *key != "parameters");
            methods.map(move |method| format!("{} {path}", method.to_uppercase()))
        });
        let routed = ROUTES.iter().map(|(method, path, _)| format!("{method} {path}"));
        assert_eq!(BTreeSet::from_iter(described), BTreeSet::from_iter(routed));
    }
}
