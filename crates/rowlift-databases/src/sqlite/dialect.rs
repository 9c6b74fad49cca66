use rowlift_core::{Column, Index, Table, TableName, Type};

use super::{ENGINE, types};
use crate::catalog::{CONFLICT_CLAUSE, Question};
use crate::dialect::{Dialect, Traits, Transaction, format_name};
use crate::statement::Lexicon;

pub struct Sqlite;

impl Dialect for Sqlite {
    fn traits(&self) -> Traits {
        Traits {
            engine: ENGINE,
            scans_for_exists: true,
            parallel_loads: false,

            primary_key_at_creation: true,
            foreign_keys_at_creation: true,

            case_blind_columns: true,
            max_name_bytes: 1 << 16,
            max_columns: 2000,

            lacks_wide_integers: true,
            ..Traits::USUAL
        }
    }

    fn lexicon(&self) -> Lexicon {
        Lexicon { bracket_names: true, ..Lexicon::default() }
    }

    fn with_values(&self, sql: &str, values: &[String]) -> rowlift_core::Result<String> {
        super::compared::with_values(sql, values, self)
    }

    fn catalog_query(&self, question: Question, schema: &str, tables: &str) -> String {
        let schema = self.literal(schema);
        // A key that names no parent column means the parent's primary key.
        let foreign_keys = |side: &str| {
            format!(
                "SELECT {schema}, t.name, k.id, k.\"from\", {schema}, p.name,
                        coalesce(k.\"to\", (SELECT name FROM pragma_table_info(p.name) WHERE pk = k.seq + 1)), k.on_delete, k.on_update
                 FROM sqlite_schema t, pragma_foreign_key_list(t.name) k JOIN sqlite_schema p ON p.type = 'table' AND p.name = k.\"table\" COLLATE NOCASE
                 WHERE t.type = 'table' AND {side}.name IN ({tables}) ORDER BY 2, 3, k.seq"
            )
        };
        match question {
            Question::Relations => format!(
                "SELECT name, iif(type = 'table', 'table', 'view') FROM pragma_table_list
                 WHERE schema = {schema} AND type <> 'shadow' AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\'"
            ),
            Question::TakenNames => "SELECT name FROM sqlite_schema".into(),
            Question::Indexes => format!(
                "SELECT t.name, '', 1, 1, c.name, 0, 1, c.pk FROM sqlite_schema t, pragma_table_info(t.name) c
                 WHERE t.type = 'table' AND t.name IN ({tables}) AND c.pk > 0
                 UNION ALL
                 SELECT t.name, iif(i.origin = 'u', t.name || '_unique_' || i.seq, i.name), 0, i.\"unique\", c.name, c.\"desc\",
                        c.name IS NOT NULL AND NOT i.partial AND c.coll = 'BINARY', c.seqno
                 FROM sqlite_schema t, pragma_index_list(t.name) i, pragma_index_xinfo(i.name) c
                 WHERE t.type = 'table' AND t.name IN ({tables}) AND i.origin <> 'pk' AND c.key ORDER BY 1, 2, 8"
            ),
            Question::ForeignKeys => foreign_keys("t"),
            Question::References => foreign_keys("p"),
            Question::Extras => format!(
                "SELECT tbl_name, 'trigger', name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name COLLATE NOCASE IN ({tables})
                 UNION ALL SELECT name, 'checks', '' FROM sqlite_schema
                 WHERE type = 'table' AND name IN ({tables}) AND (sql LIKE '%CHECK(%' OR sql LIKE '%CHECK (%')
                 UNION ALL SELECT name, 'collations', '' FROM sqlite_schema WHERE type = 'table' AND name IN ({tables}) AND sql LIKE '%COLLATE %'
                 UNION ALL SELECT name, '{CONFLICT_CLAUSE}', '' FROM sqlite_schema
                 WHERE type = 'table' AND name IN ({tables}) AND sql LIKE '%ON%CONFLICT%'"
            ),
        }
    }

    fn declare(&self, table: &Table) -> Vec<Column> {
        table.columns.iter().map(types::declare).collect()
    }

    fn column_options(&self, _: &Column, _: &Table) -> String {
        String::new()
    }

    fn can_count(&self, column: &Column, table: &Table) -> bool {
        table.primary_key == [column.name.clone()] && column.type_name().eq_ignore_ascii_case("INTEGER")
    }

    fn now(&self, column: &Column) -> Option<String> {
        Some(match column.ty {
            Type::Date => "CURRENT_DATE".into(),
            Type::Instant(_) => "(datetime('now') || '+00:00')".into(),
            _ => "CURRENT_TIMESTAMP".into(),
        })
    }

    fn create_table(&self, name: &TableName, definitions: &str, _: &Table, _: bool) -> String {
        format!("CREATE TABLE {} ({definitions})", self.table(name))
    }

    /// The temporary database is another file, so filling it locks nobody out of the main one.
    fn scratch_name(&self, _: &TableName, name: String) -> TableName {
        TableName { schema: Some("temp".into()), name }
    }

    /// Only AUTOINCREMENT remembers ids that were used and deleted, and it slows every insert.
    fn primary_key(&self, table: &Table) -> String {
        let remembers = table.columns.iter().any(|column| column.next_id.is_some_and(|next| next > 1));
        format!("PRIMARY KEY ({}{})", self.list(&table.primary_key), if remembers { " AUTOINCREMENT" } else { "" })
    }

    fn create_indexes(&self, name: &TableName, _: &Table, indexes: &[Index]) -> Vec<String> {
        let create = |index: &Index| {
            let unique = if index.unique { "UNIQUE " } else { "" };
            format!(
                "CREATE {unique}INDEX {} ON {} {}",
                self.table(&name.sibling(&index.name)),
                self.quote(&name.name),
                self.index_columns(index)
            )
        };
        indexes.iter().map(create).collect()
    }

    fn advance_counter(&self, table: &TableName, column: &Column, next: i128, is_new: bool) -> Vec<String> {
        if !is_new || next <= 1 {
            return Vec::new();
        }
        let (name, last) = (self.literal(&table.name), (next - 1).min(i64::MAX.into()));
        vec![
            format!("DELETE FROM sqlite_sequence WHERE name = {name}"),
            format!(
                "INSERT INTO sqlite_sequence SELECT {name}, max({last}, coalesce(max({}), 0)) FROM {}",
                self.quote(&column.name),
                self.table(table)
            ),
        ]
    }

    /// The keys of tables that are all new describe rows that the source has already accepted.
    fn begin(&self, transaction: &Transaction) -> Vec<String> {
        let checks = format!("PRAGMA foreign_keys = {}", !transaction.tables.is_empty());
        vec![checks, "BEGIN IMMEDIATE".into(), format!("PRAGMA defer_foreign_keys = {}", transaction.tangled)]
    }

    fn equal_or_both_null(&self, left: &str, right: &str) -> String {
        format!("{left} IS {right}")
    }

    fn joins_need_indexes(&self) -> bool {
        true
    }

    /// Only the row's own number does.
    fn keeps_declared_type(&self, column: &Column) -> bool {
        column.next_id.is_some()
    }

    fn in_utc(&self, time: String, given: &Type, wanted: &Type) -> String {
        let midnight = if *given == Type::Date { " 00:00:00" } else { "" };
        match (matches!(given, Type::Instant(_)), matches!(wanted, Type::Instant(_))) {
            (false, true) => format!("({time} || '{midnight}+00:00')"),
            (true, false) => format!("replace({time}, '+00:00', '')"),
            _ => time,
        }
    }

    /// Times are text here, and other programs write them with a `T`, or with more or fewer zeros.
    fn respell_key(&self, column: &Column, scratch: &str, target: &str) -> Option<String> {
        let name = Some(self.quote(&column.name)).filter(|_| column.ty.has_date())?;
        let plain = |time: &str| {
            let bare =
                format!("replace(replace(replace(replace({time}, 'T', ' '), 'Z', ''), '+00:00', ''), '+00', '')");
            format!(
                "CASE WHEN instr({time}, '.') THEN rtrim(rtrim({bare}, '0'), '.')
                 ELSE {bare} || substr(' 00:00:00', length({bare}) - 9) END"
            )
        };
        Some(format!(
            "UPDATE {scratch} AS s SET {name} = t.own FROM (SELECT {} AS plain, min({name}) AS own FROM {target} GROUP BY 1) t
             WHERE t.plain = {} AND s.{name} NOT IN (SELECT {name} FROM {target} WHERE {name} IS NOT NULL)",
            plain(&name),
            plain(&format!("s.{name}"))
        ))
    }

    /// SQLite takes an unknown name in double quotes for a string.
    fn strict(&self, condition: &str) -> String {
        let strict = |(_, text): (_, &str)| match text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(name) => format!("`{}`", name.replace("\"\"", "\"").replace('`', "``")),
            None => text.into(),
        };
        crate::statement::pieces(condition, self.lexicon()).map(strict).collect()
    }

    fn differs(&self, _: &Column, left: &str, right: &str) -> String {
        format!("{left} IS NOT {right} COLLATE BINARY")
    }

    fn insert_select(&self, target: &str, columns: &str, select: &str, overrides_conflicts: bool) -> String {
        format!("INSERT {}INTO {target} ({columns}) {select}", if overrides_conflicts { "OR ABORT " } else { "" })
    }

    fn native_format(&self, columns: &[Column]) -> Option<String> {
        format_name(ENGINE, columns)
    }
}
