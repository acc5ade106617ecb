//! The manifest's JSON Schema.

use super::{SERVER_KEYS, TopLevelKeys, declaration};
use crate::config::parse::{Settings, table_schema};
use serde_json::{Value as Json, json};

/// The schema also validates an included file.
pub fn schema() -> Json {
    let tenant = json!({ "$ref": "#/$defs/tenant" });
    let mut schema = table_schema(&[TopLevelKeys::KEYS]);
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "Kraal manifest".into();
    schema["$defs"] = json!({ "server": table_schema(SERVER_KEYS), "tenant": table_schema(declaration::KEYS) });
    schema["properties"]["server"]["$ref"] = "#/$defs/server".into();
    schema["properties"]["defaults"]["$ref"] = tenant["$ref"].clone();
    schema["properties"]["tenants"]["additionalProperties"] = tenant;
    schema
}
