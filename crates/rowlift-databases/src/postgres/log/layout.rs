//! What the catalog says of the followed tables, and whether it has changed in a way that the log does not tell.

use rowlift_core::change_log::needs_reload;
use rowlift_core::{Result, TableName, stable_hash};
use serde::{Deserialize, Serialize};

use crate::catalog::cells;
use crate::dialect::Dialect;
use crate::postgres::Postgres;
use crate::postgres::link::Link;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Layout {
    /// 0 if there is no such table.
    pub oid: u32,
    /// The table's entry in the flow's publication.
    pub entry: Option<u32>,
    pub is_owned: bool,
    pub is_partitioned: bool,
    pub has_deferrable_key: bool,
    pub attributes: Vec<Attribute>,
    /// The tables that hold the rows: this one, or its partitions.
    pub leaves: Vec<Leaf>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Attribute {
    number: i16,
    pub name: String,
    pub ty: (u32, i32),
    /// The transaction that last altered it.
    altered_in: String,
    /// It was added with a default, which the rows of that time have without an update.
    was_filled: bool,
    pub may_be_large: bool,
    pub formula: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Leaf {
    pub oid: u32,
    pub name: String,
    file: u32,
    /// It became a partition after it was made, and so perhaps with rows.
    was_attached: bool,
    /// The transactions that linked it to its parents.
    linked_in: String,
    pub is_logged: bool,
    pub stores_apart: bool,
    pub logs_whole_rows: bool,
    /// The columns that the log has of a deleted row.
    pub identity: Option<Vec<String>>,
}

/// As little of a layout as tells later whether the rows have changed unseen. Positions store it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp(Newest, Hashes);

/// The greatest numbers of a column and of a partition.
type Newest = (i16, u32);

/// Of the columns and partitions up to those: their definitions, the last alterations, and the files.
type Hashes = [u32; 3];

pub fn read(link: &Link, tables: &[TableName], publication: &str) -> Result<Vec<Layout>> {
    let names: Vec<String> = tables.iter().map(|table| Postgres.table(table)).collect();
    let links = "pg_partition_ancestors(l.oid) up JOIN pg_inherits i ON i.inhrelid = up.relid AND up.relid <> c.oid";
    let is_live = "a.attnum > 0 AND NOT a.attisdropped";
    let rows = link.query(&format!(
        "SELECT (SELECT json_build_object('oid', c.oid::int8, 'is_owned', pg_has_role(c.relowner, 'USAGE'), 'is_partitioned', c.relkind = 'p',
            'has_deferrable_key', EXISTS (SELECT 1 FROM pg_index WHERE indrelid = c.oid AND indisprimary AND NOT indimmediate),
            'entry', (SELECT r.oid::int8 FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
                      WHERE r.prrelid = c.oid AND p.pubname = {publication} AND pubinsert AND pubupdate AND pubdelete AND pubtruncate),
            'attributes', ARRAY(SELECT json_build_object('number', a.attnum, 'name', a.attname, 'altered_in', a.xmin::text,
                'ty', ARRAY[a.atttypid::int8, a.atttypmod], 'may_be_large', a.attstorage <> 'p',
                'was_filled', EXISTS (SELECT 1 FROM pg_attribute m WHERE m.attrelid = ANY (leaves) AND m.attname = a.attname AND m.atthasmissing),
                'formula', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (c.oid, a.attnum) AND a.attgenerated <> ''))
                FROM pg_attribute a WHERE a.attrelid = c.oid AND {is_live} ORDER BY a.attnum),
            'leaves', ARRAY(SELECT json_build_object('oid', l.oid::int8, 'name', l.oid::regclass::text, 'file', l.relfilenode::int8,
                'was_attached', EXISTS (SELECT 1 FROM {links} JOIN pg_type t ON t.typrelid = i.inhrelid WHERE NOT i.xmin = t.xmin),
                'linked_in', array_to_string(ARRAY(SELECT i.xmin::text FROM {links} ORDER BY i.inhrelid), ' '),
                'is_logged', l.relpersistence = 'p' AND l.relkind = 'r', 'stores_apart', l.reltoastrelid <> 0, 'logs_whole_rows', l.relreplident = 'f',
                'identity', (SELECT json_agg(a.attname ORDER BY a.attname) FROM pg_index i JOIN pg_attribute a
                    ON a.attrelid = l.oid AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
                    WHERE i.indrelid = l.oid AND i.indimmediate AND i.indisvalid
                    AND CASE l.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END))
                FROM pg_class l WHERE l.oid = ANY (leaves) ORDER BY l.oid))
          FROM pg_class c, LATERAL (SELECT CASE WHEN c.relkind = 'p' THEN ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid) WHERE isleaf)
                                    ELSE ARRAY[c.oid] END) AS tree(leaves)
          WHERE c.oid = to_regclass(name))
         FROM unnest(ARRAY[{}]) WITH ORDINALITY AS chosen(name, position) ORDER BY position",
        Postgres.literals(&names),
        publication = Postgres.literal(publication),
    ))?;
    let parse = |[json]: [String; 1]| match json.as_str() {
        "" => Ok(Layout::default()),
        json => serde_json::from_str(json).map_err(|_| super::reader::malformed()),
    };
    rows.into_iter().map(cells).map(parse).collect()
}

impl Layout {
    pub fn stamp(&self) -> Stamp {
        let newest =
            (self.attributes.last().map_or(0, |last| last.number), self.leaves.last().map_or(0, |last| last.oid));
        Stamp(newest, self.hashes(newest))
    }

    fn hashes(&self, (number, oid): Newest) -> Hashes {
        let columns = || self.attributes.iter().filter(|attribute| attribute.number <= number);
        let leaves = || self.leaves.iter().filter(|leaf| leaf.oid <= oid);
        let column = |column: &Attribute| {
            format!(
                "{} {} {} {} {}",
                column.number,
                column.name,
                column.ty.0,
                column.ty.1,
                column.formula.as_deref().unwrap_or("")
            )
        };
        let table = format!("{} {}", self.oid, self.entry.unwrap_or(0));
        let texts: [Vec<String>; 3] = [
            columns()
                .map(column)
                .chain(leaves().map(|leaf| format!("{} {}", leaf.oid, leaf.linked_in)))
                .chain([table])
                .collect(),
            columns().map(|column| column.altered_in.clone()).collect(),
            leaves().map(|leaf| leaf.file.to_string()).collect(),
        ];
        texts.map(|texts| stable_hash(texts.join("\n")) as u32)
    }

    /// Fails if the log cannot lead from the table as it was stamped to this one. Tells whether it has more columns.
    pub fn follows_from(
        &self,
        &Stamp(newest @ (number, oid), [defined, altered, files]): &Stamp,
        table: &TableName,
    ) -> Result<bool> {
        let now = self.hashes(newest);
        let added: Vec<&Attribute> = self.attributes.iter().filter(|attribute| attribute.number > number).collect();
        let was_rewritten = now[2] != files && (now[1] != altered || !added.is_empty());
        let what = match added.iter().find(|added| added.was_filled || added.formula.is_some()) {
            _ if now[0] != defined => "has other columns or partitions than before".into(),
            Some(filled) => format!("has gained the column {} with values", filled.name),
            _ if was_rewritten => "has been altered and rewritten".into(),
            _ if self.leaves.iter().any(|leaf| leaf.oid > oid && leaf.was_attached) => "has gained a partition".into(),
            _ => return Ok(!added.is_empty()),
        };
        Err(needs_reload(format!("{} {what}", table.name)))
    }
}
