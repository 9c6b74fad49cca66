//! The flags that transform rows with SQL.

use clap::Args;
use rowlift_core::{Error, Result};
use rowlift_flow::{Scripts, Transformation};

use crate::arguments::{endpoint, text_or_file};

#[derive(Args)]
#[command(next_help_heading = "Transforming")]
pub struct TransformArguments {
    /// Write the result of this SELECT, or of that in @FILE; the source is called src, and also by its own name
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    sql: Option<String>,
    /// A further table or file for the SQL; may be repeated
    #[arg(long, value_name = "NAME=ENDPOINT")]
    with: Vec<String>,
    /// Keep the rows that meet this SQL condition
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    condition: Vec<String>,
    /// Keep these columns, in this order: names, patterns with *, or SQL such as 'id, price * 2 as twice'
    #[arg(long, value_name = "COLS")]
    select: Vec<String>,
    /// Leave these columns out
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    drop: Vec<String>,
    /// Give columns other names
    #[arg(long, value_name = "OLD=NEW", value_delimiter = ',')]
    rename: Vec<String>,
}

impl TransformArguments {
    pub fn resolve(&self, scripts: Scripts) -> Result<Transformation> {
        let other = |text: &String| {
            let is_name = |(name, _): &(&str, &str)| !name.is_empty() && !name.contains([':', '/', '#']);
            let (name, place) =
                text.split_once('=').filter(is_name).ok_or_else(|| Error::new("--with takes NAME=ENDPOINT"))?;
            Ok((name.to_string(), endpoint(place)?))
        };
        let renaming = |text: &String| {
            let (old, new) = text
                .split_once('=')
                .filter(|(_, new)| !new.trim().is_empty())
                .ok_or_else(|| Error::new("--rename takes OLD=NEW"))?;
            Ok((old.trim().to_string(), new.trim().to_string()))
        };
        let conditions = self.condition.iter().map(|text| text_or_file(text)).collect::<Result<Vec<_>>>()?;
        Ok(Transformation {
            scripts,
            sql: self.sql.as_deref().map(text_or_file).transpose()?,
            with: self.with.iter().map(other).collect::<Result<_>>()?,
            condition: (!conditions.is_empty()).then(|| conditions.join("\n) AND (")),
            select: self.select.clone(),
            drop: self.drop.clone(),
            rename: self.rename.iter().map(renaming).collect::<Result<_>>()?,
            fields: Vec::new(),
        })
    }
}
