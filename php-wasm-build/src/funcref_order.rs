//! Keeps together the references to the functions that any request calls through a pointer.
//!
//! For each instance, Wasmtime has an array with 32 bytes for every function whose address is taken, and fills an entry
//! at its first use. In the linker's order, the hundred entries that an empty script needs lie on 27 pages. Wasmtime
//! numbers the functions as the module first mentions them, so a declarative element segment in front puts those first.

use anyhow::{Result, ensure};
use std::borrow::Cow;
use std::collections::BTreeSet;
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{ElementSection, Elements, Module, RawSection};
use wasmparser::{ElementItems, ElementKind, KnownCustom, Name, Parser, Payload};

/// How the names start of the functions that start a request, compile an empty script, and shut the request down.
const PREFIXES: &str = "
    zm_activate_ zm_deactivate_ zm_post_zend_deactivate_ OnUpdateLong OnUpdateTimeout OnUpdateSaveDir OnUpdateMemory
    accel_ persistent_ compile_file execute_ex gd_heap_release list_entry_destructor mbstr_treat_data phar_compile_file
    phar_resolve_path sapi_free_header sccp_ soap_error_handler stream_resource_ zval_call_destructor _php_stream_read
    php_auto_globals_ php_error_cb php_libxml_post_ php_mb_zend_ php_message_handler_ php_output_ php_pcre_e
    php_plain_files_stream_ php_printf_to_ php_random_bytes_ php_resolve_path_ php_sapi_filter_ php_stdiop_
    php_stream_open_for_ php_zend_stream_ zend_compare_file_ zend_extension_ zend_file_handle_ zend_op_array_c";

pub fn group(module: &[u8]) -> Result<Vec<u8>> {
    let first = request_functions(module)?;
    let mut output = Module::new();
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ElementSection(section) => {
                let mut elements = ElementSection::new();
                elements.declared(Elements::Functions(Cow::Borrowed(&first)));
                RoundtripReencoder.parse_element_section(&mut elements, section)?;
                output.section(&elements);
            }
            other => {
                if let Some((id, range)) = other.as_section() {
                    output.section(&RawSection { id, data: &module[range] });
                }
            }
        }
    }
    Ok(output.finish())
}

/// The functions in the table whose names match.
fn request_functions(module: &[u8]) -> Result<Vec<u32>> {
    let mut in_table = BTreeSet::new();
    let mut named = Vec::new();
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ElementSection(section) => {
                for element in section {
                    let element = element?;
                    // Code names a passive segment by its index, which the new segment would shift.
                    ensure!(!matches!(element.kind, ElementKind::Passive), "the guest has a passive element segment");
                    if let ElementItems::Functions(functions) = element.items {
                        in_table.extend(functions.into_iter().collect::<Result<Vec<_>, _>>()?);
                    }
                }
            }
            Payload::CustomSection(section) => {
                let KnownCustom::Name(subsections) = section.as_known() else { continue };
                for subsection in subsections {
                    if let Name::Function(names) = subsection? {
                        named = names.into_iter().collect::<Result<_, _>>()?;
                    }
                }
            }
            _ => {}
        }
    }
    named.retain(|function| in_table.contains(&function.index));
    let mut functions = Vec::new();
    for prefix in PREFIXES.split_whitespace() {
        let before = functions.len();
        functions.extend(named.iter().filter(|named| named.name.starts_with(prefix)).map(|named| named.index));
        ensure!(functions.len() > before, "no function starts with `{prefix}` any more: remove it from {}", file!());
    }
    Ok(functions)
}
