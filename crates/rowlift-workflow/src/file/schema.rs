//! The JSON Schema of a workflow file.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::Kind;
use super::format::WorkflowFile;
use super::keys::{Commands, Key, Shape};

fn of_key(key: &Key) -> Value {
    let scalar = json!({"type": ["string", "number", "boolean"]});
    let mut schema = match key.shape {
        Shape::Switch => json!({"type": "boolean"}),
        Shape::One if !key.choices.is_empty() => {
            json!({"anyOf": [{"enum": key.choices}, {"type": "string", "pattern": "\\$\\{"}]})
        }
        Shape::One | Shape::Optional => scalar,
        Shape::Many => json!({"type": ["array", "object", "string", "number"], "items": scalar}),
    };
    schema["description"] = key.help.as_str().into();
    schema
}

impl Commands {
    pub fn schema(&self) -> Value {
        let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<WorkflowFile>().to_value();
        let definitions = &mut schema["definitions"];
        for kind in Kind::WITH_KEYS {
            let keys = self.keys(kind);
            let spellings = |key: &Key| [key.name.clone(), key.name.replace('-', "_")].map(|name| (name, of_key(key)));
            definitions[kind.name()] = json!({
                "type": "object",
                "properties": keys.iter().flat_map(spellings).collect::<Map<_, _>>(),
                "required": keys.iter().filter(|key| key.is_required).map(|key| &key.name).collect::<Vec<_>>(),
                "additionalProperties": false,
            });
        }
        definitions["StepEntry"]["oneOf"] = Kind::ALL.map(|kind| json!({"required": [kind.name()]})).to_vec().into();
        schema
    }
}
