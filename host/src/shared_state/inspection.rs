//! What the operator can see of a tenant's shared objects: the answers of `/__ox_shared/`.

use super::Id;
use super::object::{Body, Cell, Kind};
use super::preview::Preview;
use super::store::{Object, ObjectStore, Table};
use crate::config::SharedState;
use serde_json::{Value as Json, json};
use std::collections::{BTreeSet, VecDeque};

const SAMPLE_KEYS: usize = 20;

fn item(id: Id, object: &Object) -> Json {
    json!({
        "id": id,
        "type": object.kind.name(),
        "refcount": object.references(),
        "ops": object.operations,
        "mem_bytes": object.bytes(),
        "age_sec": object.created.elapsed().as_secs(),
    })
}

/// A key as text. Its first byte is a letter for its PHP type, and is left out.
fn key_text(key: &[u8], settings: &SharedState) -> String {
    let text = key.get(1..).unwrap_or_default();
    let max = settings.shared_preview_string_limit as usize;
    String::from_utf8_lossy(&text[..text.len().min(max)]).into_owned()
}

pub fn types() -> Json {
    let describe = |kind: Kind| json!({ "tag": kind.tag(), "name": kind.name(), "php_class": format!("OxPHP\\Shared\\{}", kind.name()) });
    json!({ "types": Kind::ALL.map(describe) })
}

impl ObjectStore {
    pub fn summary(&self, settings: &SharedState) -> Json {
        let by_type = self.with(|table| table.stats()).into_iter().zip(Kind::ALL).map(|(stats, kind)| {
            (kind.name(), json!({ "count": stats.objects, "bytes": stats.bytes, "ops": stats.operations }))
        });
        let [(entries, max_entries), (bytes, max_bytes)] = self.usage();
        json!({
            "total_entries": entries,
            "total_bytes": bytes,
            "by_type": Json::from_iter(by_type),
            "limits": { "max_entries": max_entries, "max_bytes": max_bytes },
            "saturation": { "entries": entries as f64 / max_entries as f64, "bytes": bytes as f64 / max_bytes as f64 },
            "diagnostics": {
                "lock_diagnostics_level": format!("{:?}", settings.shared_lock_diagnostics).to_lowercase(),
                "cycle_detect_depth": settings.shared_cycle_detect_depth,
            },
        })
    }

    /// A page of the objects, from the ID `cursor` on.
    pub fn entries(&self, cursor: Id, limit: usize) -> Json {
        self.with(|table| {
            let mut rest = table.listed().skip_while(|(id, _)| *id < cursor);
            let items = Json::from_iter(rest.by_ref().take(limit).map(|(id, object)| item(id, object)));
            json!({ "items": items, "next_cursor": rest.next().map(|(id, _)| id), "total_matching": self.totals().0 })
        })
    }

    pub fn entry(&self, id: Id, settings: &SharedState) -> Option<Json> {
        self.with(|table| {
            let mut entry = item(id, table.object(id)?);
            entry["type_specific"] = details(table, id, settings)?;
            Some(entry)
        })
    }

    pub fn preview(&self, id: Id, settings: &SharedState) -> Option<Json> {
        self.with(|table| {
            let object = table.object(id)?;
            let mut preview = Preview::new(settings);
            match &object.body {
                Body::Number(number) if object.kind == Kind::Flag => preview.text = (*number != 0).to_string(),
                Body::Number(number) => preview.text = number.to_string(),
                Body::Cell(Cell { value: Some(value), .. }) => preview.add(&value.data),
                Body::Cell(_) => {}
                Body::Channel(channel) => {
                    if let Some(value) = channel.first() {
                        preview.add(&value.data);
                    }
                }
                Body::Pool(pool) => preview.text = format!("{} of {} in use", pool.in_use, pool.limit),
                Body::Dictionary(dictionary) => {
                    for (index, (key, (_, value))) in dictionary.entries().iter().enumerate() {
                        preview.text += if index > 0 { ", " } else { "" };
                        if !preview.takes_item(index) {
                            preview.text.push('…');
                            break;
                        }
                        preview.add_string(key.get(1..).unwrap_or_default());
                        preview.text += " => ";
                        preview.add(&value.data);
                    }
                }
            }
            Some(json!({ "id": id, "type": object.kind.name(), "preview": preview.text }))
        })
    }

    /// The objects that `root` keeps alive, the nearest first.
    pub fn graph(&self, root: Id, max_depth: usize, max_edges: usize, settings: &SharedState) -> Option<Json> {
        self.with(|table| {
            let mut nodes = Vec::new();
            let mut edges = Vec::new();
            let mut truncated = false;
            let mut pending = VecDeque::from([(root, 0)]);
            let mut seen = BTreeSet::from([root]);
            while let Some((from, depth)) = pending.pop_front() {
                let object = table.object(from)?;
                nodes.push(item(from, object));
                for (key, to) in object.body.links() {
                    if depth >= max_depth || edges.len() >= max_edges {
                        truncated = true;
                        break;
                    }
                    edges.push(json!({ "from": from, "to": to, "key": key.map(|key| key_text(key, settings)) }));
                    pending.extend(seen.insert(to).then_some((to, depth + 1)));
                }
            }
            Some(json!({ "root": root, "nodes": nodes, "edges": edges, "truncated": truncated }))
        })
    }
}

fn details(table: &Table, id: Id, settings: &SharedState) -> Option<Json> {
    let object = table.object(id)?;
    let (senders, others) = table.wait_queue.counts(id);
    Some(match &object.body {
        Body::Number(number) if object.kind == Kind::Flag => json!({ "value": *number != 0 }),
        Body::Number(number) => json!({ "value": number }),
        Body::Cell(cell) => {
            json!({ "has_value": cell.value.is_some(), "locked": cell.holder.is_some(), "waiting": others })
        }
        Body::Dictionary(map) => json!({
            "key_count": map.entries().len(),
            "max_entries": map.bound(),
            "saturation": map.saturation(),
            "sample_keys": Json::from_iter(map.entries().keys().take(SAMPLE_KEYS).map(|key| key_text(key, settings))),
        }),
        Body::Channel(channel) => json!({
            "capacity": channel.limit,
            "count": channel.count(),
            "closed": channel.is_closed,
            "senders_blocked": senders,
            "receivers_blocked": others,
        }),
        Body::Pool(pool) => json!({
            "max_size": pool.limit,
            "count": pool.in_use + pool.all_idle(),
            "in_use": pool.in_use,
            "idle": pool.all_idle(),
            "waiting": others,
            "idle_by_thread": pool.idle,
            "rebalance_strategy": "evict_from_most_idle",
        }),
    })
}
