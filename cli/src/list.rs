//! `chelate list`.

use chelate::{Protocol, Registry};
use serde_json::json;

use crate::output;

pub fn run(registry: &Registry, json: bool) -> anyhow::Result<()> {
    if json {
        for protocol in registry.all() {
            output::json(&json!({
                "name": protocol.name,
                "faults": protocol.faults,
                "min_replicas": protocol.min_replicas(),
                "uses_switch": protocol.switch.is_some(),
                "formula": protocol.formula,
                "emulated": protocol.emulated,
            }))?;
        }
        return Ok(());
    }
    let row = |protocol: &Protocol| {
        [
            output::name(protocol.name, protocol.emulated),
            format!("{:?}", protocol.faults).to_lowercase(),
            protocol.min_replicas().to_string(),
            if protocol.switch.is_some() { "yes" } else { "no" }.into(),
            protocol.formula.into(),
        ]
    };
    Ok(output::table(
        ["protocol", "faults", ">replicas", "switch", "formula"],
        registry.all().iter().map(row),
    )?)
}
