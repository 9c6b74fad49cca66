//! The queries that turn the log's notes into changes.

use rowlift_core::change_log::RowChange;
use rowlift_core::{Column, Result};

use super::objects::Objects;
use super::position::{Position, Span};
use super::{Site, numbers};

/// What waits for one table.
pub struct Waiting {
    pub table: usize,
    pub ids: Span,
    pub count: i64,
    pub is_reread: bool,
    /// How many of the notes are of inserts, and of updates that kept the key.
    inserts: i64,
    updates: i64,
}

pub fn waiting<S: Site>(site: &mut S, objects: &Objects<S>, position: &Position) -> Result<Vec<Waiting>> {
    let [inserts, updates] = [1, 0].map(|growth| format!("count(CASE WHEN GROWTH = {growth} THEN 1 END)"));
    let rows = site.session().query(&format!(
        "SELECT SUBJECT, min(ID), max(ID), count(*), count(REREAD), {inserts}, {updates} FROM {} WHERE {} GROUP BY SUBJECT",
        objects.log(),
        position.waiting()
    ))?;
    let of_table = |[table, first, last, count, rereads, inserts, updates]: [i64; 7]| Waiting {
        table: table as usize,
        ids: [first, last],
        count,
        is_reread: rereads > 0,
        inserts,
        updates,
    };
    Ok(numbers(rows).into_iter().map(of_table).filter(|waiting| waiting.table < objects.tables.len()).collect())
}

/// A query for the spans of ids that wait. A gap may be a row that has not committed yet.
pub fn spans_query<S: Site>(objects: &Objects<S>, position: &Position) -> String {
    let ids = format!("SELECT DISTINCT ID FROM {} WHERE {}", objects.log(), position.waiting());
    let runs = format!("SELECT ID, ID - ROW_NUMBER() OVER (ORDER BY ID) AS RUN FROM ({ids}) d");
    format!("SELECT min(ID), max(ID) FROM ({runs}) r GROUP BY RUN")
}

/// Parts of queries, in which the table is `t` and its notes are `l`.
struct Parts {
    table: String,
    /// What follows `FROM` to give the notes.
    notes: String,
    slots: String,
    matches: String,
    /// The table's columns from its rows, and from the notes.
    present: String,
    noted: String,
}

impl Waiting {
    /// Each with what its rows are. Deletes come first.
    pub fn queries<S: Site>(
        &self,
        objects: &Objects<S>,
        needed: &[bool],
        position: &Position,
    ) -> Vec<(RowChange, String)> {
        let (number, [first, last]) = (self.table, self.ids);
        let slot = |column: usize| {
            objects.keys[number].iter().find(|(of, _)| *of == column).map(|(_, slot)| format!("l.{slot}"))
        };
        let list = |cell: &dyn Fn(usize, &Column) -> Option<String>| {
            let cells = objects.table(number).columns.iter().enumerate();
            cells
                .map(|(position, column)| cell(position, column).unwrap_or("NULL".into()))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let (slots, matches): (Vec<&str>, Vec<String>) = objects
            .key(number)
            .map(|(_, name, slot)| (&**slot, S::same(&format!("t.{name}"), &format!("l.{slot}"))))
            .unzip();
        let parts = Parts {
            table: format!("{} t", objects.subject(number)),
            notes: format!(
                "{} l WHERE ID BETWEEN {first} AND {last} AND SUBJECT = {number} AND {}",
                objects.log(),
                position.waiting()
            ),
            slots: slots.join(", "),
            matches: matches.join(" AND "),
            present: list(&|position, column| {
                let name = format!("t.{}", objects.dialect.quote(&column.name));
                (needed[position] || slot(position).is_some()).then(|| S::selected(column, name))
            }),
            noted: list(&|position, _| slot(position)),
        };
        if self.is_reread {
            vec![(RowChange::Insert, format!("SELECT {} FROM {}", parts.present, parts.table))]
        } else if objects.table(number).primary_key.is_empty() {
            self.by_whole_rows(parts)
        } else {
            self.by_key(parts)
        }
    }

    /// A key that only a guard has noted has no growth, and counts only if its row is gone.
    fn by_key(&self, Parts { table, notes, slots, matches, present, noted }: Parts) -> Vec<(RowChange, String)> {
        let keys = format!("(SELECT {slots}, sum(GROWTH) AS NET FROM {notes} GROUP BY {slots}) l");
        let rows = |growth: &str| {
            format!("SELECT {present} FROM {keys} CROSS JOIN {table} WHERE l.NET {growth} AND {matches}")
        };
        let gone = format!("SELECT {noted} FROM {keys} WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {matches})");
        let queries = [
            (self.inserts + self.updates < self.count).then_some((RowChange::Delete, gone)),
            (self.inserts < self.count).then(|| (RowChange::Update, rows("<= 0"))),
            (self.inserts > 0).then(|| (RowChange::Insert, rows("> 0"))),
        ];
        queries.into_iter().flatten().collect()
    }

    /// Each row comes as often as its count has changed. One that a guard has noted is unique, and was there before
    /// unless its first note is of an insert.
    fn by_whole_rows(&self, Parts { table, notes, slots, matches, noted, .. }: Parts) -> Vec<(RowChange, String)> {
        if self.inserts == self.count {
            return vec![(RowChange::Insert, format!("SELECT {noted} FROM {notes}"))];
        }
        let counted = format!(
            "SELECT {slots}, row_number() OVER w AS N, sum(GROWTH) OVER w AS NET, count(*) OVER w > count(GROWTH) OVER w AS IS_GUARDED,
                    first_value(GROWTH) OVER w IS NOT 1 AS WAS_THERE
             FROM {notes} WINDOW w AS (PARTITION BY {slots} ORDER BY ID ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
        );
        let net = format!(
            "CASE WHEN IS_GUARDED THEN EXISTS (SELECT 1 FROM {table} WHERE {matches}) - WAS_THERE ELSE NET END"
        );
        let rows = |sign: i8| format!("SELECT {noted} FROM ({counted}) l WHERE N <= {sign} * {net}");
        vec![(RowChange::Delete, rows(-1)), (RowChange::Insert, rows(1))]
    }
}
