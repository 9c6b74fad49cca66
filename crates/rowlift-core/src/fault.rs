use crate::values::json::{JsonSpeller, write_string};
use crate::{Batch, Column, Error, Misfit, Table};

/// A misfit in words.
#[derive(Clone, Debug)]
pub struct Fault {
    pub origin: String,
    pub number: Option<u64>,
    pub place: String,
    pub column: Option<String>,
    pub value: Option<String>,
    pub reason: String,
    pub fix: String,
    pub raw: String,
}

impl Fault {
    /// `batch` has the source's columns, and `target` is where the faulty cell was to go.
    pub fn new(table: &Table, batch: &Batch, misfit: &Misfit, target: Option<&Column>) -> Self {
        let cells = batch.slice(misfit.row..misfit.row + 1).to_text(&table.columns).pop().unwrap_or_default();
        let key_part = |name: &String| Some(format!("{name} = {}", cells[table.position(name)?].as_ref()?));
        let key: Vec<String> = table.primary_key.iter().filter_map(key_part).collect();
        let place = batch.places.describe(misfit.row)
            + &if key.is_empty() { String::new() } else { format!(" ({})", key.join(", ")) };
        let column = misfit.cell.as_ref().map(|(position, _)| table.columns[*position].name.clone());
        Self {
            origin: batch.places.origin().into(),
            number: batch.places.number(misfit.row),
            place,
            value: misfit.cell.as_ref().filter(|_| !misfit.cause.is_null()).map(|(_, value)| value.clone()),
            reason: misfit.cause.reason(&target.map(Column::type_name).unwrap_or_default()),
            fix: misfit.cause.fix(column.as_deref().unwrap_or_default()),
            column,
            raw: raw_text(table, batch, misfit),
        }
    }

    pub fn sentence(&self) -> String {
        const SHOWN_CHARS: usize = 80;
        let shown = |value: &String| match value.char_indices().nth(SHOWN_CHARS) {
            Some((cut, _)) => format!("{:?}... ({} characters)", &value[..cut], value.chars().count()),
            None => format!("{value:?}"),
        };
        match &self.column {
            Some(_) => format!("{} {}", self.value.as_ref().map_or("NULL".into(), shown), self.reason),
            None => self.reason.clone(),
        }
    }

    pub fn into_error(self) -> Error {
        let column = self.column.as_ref().map(|name| format!(", column {name}")).unwrap_or_default();
        Error::new(self.sentence())
            .at(format_args!("{}{column}", self.place))
            .fix(format!("{}; or set such rows aside with --rejects FILE", self.fix))
    }
}

/// The row as its file has it, or else as JSON.
fn raw_text(table: &Table, batch: &Batch, misfit: &Misfit) -> String {
    if let Some(raw) = &batch.raw {
        // Bytes that are not UTF-8 are spelled out, so that the row can still be recovered.
        let pieces = raw.text[raw.spans[misfit.row].clone()].utf8_chunks();
        return pieces.map(|piece| format!("{}{}", piece.valid(), piece.invalid().escape_ascii())).collect();
    }
    let mut json = vec![b'{'];
    for (position, (array, column)) in batch.columns.iter().zip(&table.columns).enumerate() {
        json.extend((position > 0).then_some(b','));
        write_string(column.name.as_bytes(), &mut json);
        json.push(b':');
        match &misfit.cell {
            Some((faulty, value)) if *faulty == position && !misfit.cause.is_null() => {
                write_string(value.as_bytes(), &mut json)
            }
            _ => JsonSpeller::new(array, &column.ty).write(misfit.row, &mut json),
        }
    }
    String::from_utf8_lossy(&json).into_owned() + "}"
}
