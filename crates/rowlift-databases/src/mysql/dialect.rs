use rowlift_core::values::time::Notation;
use rowlift_core::{Column, Index, Table, TableName, Type};

use super::ENGINE;
use super::types;
use crate::catalog::Question;
use crate::dialect::{Dialect, INSTANT_COMMENT, JSON_COMMENT, Traits, Transaction, Update};
use crate::statement::Lexicon;

pub struct MySql {
    pub is_mariadb: bool,
    /// Those that the server has, since MySQL and MariaDB each lack some of the other's.
    pub collations: Vec<String>,
}

/// The newest collation that ignores case and that both servers have.
const CASE_BLIND: &str = "utf8mb4_unicode_520_ci";

/// An index entry has 3,072 bytes, and a character up to four.
const INDEX_CHARS: u64 = 768;

fn has_length(column: &Column) -> bool {
    matches!(column.ty, Type::Text | Type::Binary | Type::Json | Type::Numeric)
}

/// How many characters each text column of an index may have.
fn share(table: &Table, names: &[&String]) -> u64 {
    let texts = table.columns.iter().filter(|column| names.contains(&&column.name) && has_length(column));
    let (short, long): (Vec<_>, Vec<_>) = texts
        .partition(|column| column.limits.max_chars.is_some_and(|chars| chars <= INDEX_CHARS / names.len() as u64));
    // No other type takes more than a UUID's 36 characters.
    let others = 36 * (names.len() - short.len() - long.len()) as u64;
    let used: u64 = short.iter().filter_map(|column| column.limits.max_chars).sum();
    // A history adds a time to the key.
    INDEX_CHARS.saturating_sub(used + others + 2).max(1) / long.len().max(1) as u64
}

/// The most characters that the column may have as part of a key, if it is in one.
fn key_chars(table: &Table, column: &Column) -> Option<u64> {
    let unique = table
        .indexes
        .iter()
        .filter(|index| index.unique)
        .map(|index| index.columns.iter().map(|(name, _)| name).collect());
    let foreign = table.foreign_keys.iter().map(|key| key.columns.iter().collect());
    let keys = unique.chain(foreign).chain([table.primary_key.iter().collect::<Vec<_>>()]);
    let allowance = |key: Vec<&String>| {
        column
            .limits
            .max_chars
            .filter(|&chars| chars <= INDEX_CHARS / key.len() as u64)
            .unwrap_or_else(|| share(table, &key))
    };
    keys.filter(|key| key.contains(&&column.name)).map(allowance).min()
}

impl MySql {
    /// Compares bytes, and does not ignore trailing spaces.
    fn exact_collation(&self) -> &'static str {
        let known = |name: &&str| self.collations.iter().any(|collation| collation == name);
        ["utf8mb4_nopad_bin", "utf8mb4_0900_bin"].into_iter().find(known).unwrap_or("utf8mb4_bin")
    }

    fn declare_column(&self, source: &Column, table: &Table, row_chars: &mut u64) -> Column {
        let key_chars = key_chars(table, source);
        let is_foreign_type = match types::family(source) {
            "uuid" | "inet4" | "inet6" => !self.is_mariadb,
            // MariaDB's JSON is text, which MySQL's would round.
            "json" => !self.is_mariadb && !source.limits.double_digits,
            _ => false,
        };
        let own =
            source.native_in(ENGINE).filter(|_| !is_foreign_type && (key_chars.is_none() || !types::is_large(source)));
        let (declaration, comment) = match own {
            Some(native) => (native.declaration.clone(), ""),
            None => types::declaration(source, key_chars, row_chars, self.is_mariadb),
        };
        let mut column = types::column(&source.name, &declaration, comment, self.is_mariadb);
        let kept = own.and_then(|native| native.collation.clone());
        let needs_exact = (kept.is_some() || (key_chars.is_some() && own.is_none())) && column.ty == Type::Text;
        let known_or_nearest = |name: String| {
            if self.collations.contains(&name) { Some(name) } else { name.ends_with("_ci").then(|| CASE_BLIND.into()) }
        };
        let kept = kept.and_then(known_or_nearest);
        column
            .native
            .iter_mut()
            .for_each(|native| native.collation = kept.clone().or(needs_exact.then(|| self.exact_collation().into())));
        column
    }
}

impl Dialect for MySql {
    fn traits(&self) -> Traits {
        Traits {
            engine: ENGINE,
            scans_for_exists: true,

            keyless_loads_collide: true,
            loads_lock_counters: true,
            transactional_ddl: false,
            // InnoDB stores rows in their key's order, so adding the key later would write them all again.
            primary_key_at_creation: true,

            schema_wide_index_names: false,
            case_blind_columns: true,
            max_name_bytes: 64,
            max_columns: 1017,
            decimal_digits: Some(65),
            lacks_nanoseconds: true,
            takes_text_for_numbers: true,
            ..Traits::USUAL
        }
    }

    fn name_length(&self, name: &str) -> usize {
        name.chars().count()
    }

    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn notation(&self) -> Notation {
        Notation::BARE
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
    }

    fn lexicon(&self) -> Lexicon {
        Lexicon { backslash_escapes: true, hash_comments: true, ..Lexicon::default() }
    }

    fn catalog_query(&self, question: Question, schema: &str, tables: &str) -> String {
        let schema = self.literal(schema);
        let foreign_keys = |condition: String| {
            format!(
                "SELECT k.table_schema, k.table_name, k.constraint_name, k.column_name, k.referenced_table_schema,
                        k.referenced_table_name, k.referenced_column_name, r.delete_rule, r.update_rule
                 FROM information_schema.key_column_usage k JOIN information_schema.referential_constraints r
                   ON r.constraint_schema = k.constraint_schema AND r.table_name = k.table_name AND r.constraint_name = k.constraint_name
                 WHERE k.referenced_table_name IS NOT NULL AND {condition} ORDER BY 1, 2, 3, k.ordinal_position"
            )
        };
        match question {
            Question::Relations | Question::TakenNames => format!(
                "SELECT t.table_name, CASE WHEN t.table_type LIKE '%VIEW' THEN 'view' WHEN e.transactions = 'NO' THEN 'untransacted' ELSE 'table' END
                 FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine
                 WHERE t.table_schema = {schema} AND t.table_type <> 'SEQUENCE'"
            ),
            Question::Indexes => format!(
                "SELECT table_name, index_name, index_name = 'PRIMARY', non_unique = 0, column_name, collation = 'D',
                        index_type = 'BTREE' AND column_name IS NOT NULL AND sub_part IS NULL
                 FROM information_schema.statistics WHERE table_schema = {schema} AND table_name IN ({tables})
                 ORDER BY CAST(table_name AS BINARY), index_name, seq_in_index"
            ),
            Question::ForeignKeys => foreign_keys(format!("k.table_schema = {schema} AND r.constraint_schema = {schema} AND k.table_name IN ({tables})")),
            Question::References => foreign_keys(format!("k.referenced_table_schema = {schema} AND k.referenced_table_name IN ({tables})")),
            Question::Extras => {
                let checks = if self.is_mariadb {
                    "check_constraints WHERE check_clause NOT LIKE 'json_valid(%'"
                } else {
                    "table_constraints WHERE constraint_type = 'CHECK'"
                };
                format!(
                    "SELECT event_object_table, 'trigger', trigger_name FROM information_schema.triggers
                     WHERE event_object_schema = {schema} AND event_object_table IN ({tables})
                     UNION ALL SELECT table_name, 'check', constraint_name FROM information_schema.{checks}
                     AND constraint_schema = {schema} AND table_name IN ({tables})
                     UNION ALL SELECT table_name, 'ON UPDATE of', column_name FROM information_schema.columns
                     WHERE table_schema = {schema} AND table_name IN ({tables}) AND extra LIKE '%on update%'"
                )
            }
        }
    }

    fn declare(&self, table: &Table) -> Vec<Column> {
        let mut row_chars = 12_000;
        table.columns.iter().map(|source| self.declare_column(source, table, &mut row_chars)).collect()
    }

    fn column_options(&self, column: &Column, _: &Table) -> String {
        let collation = column.native.as_ref().and_then(|native| native.collation.as_ref());
        let charset =
            |name: &String| format!(" CHARACTER SET {} COLLATE {name}", name.split('_').next().unwrap_or(name));
        let comment = match (types::family(column), &column.ty) {
            ("datetime", Type::Instant(_)) => format!(" COMMENT '{INSTANT_COMMENT}'"),
            ("longtext", Type::Json) => format!(" COMMENT '{JSON_COMMENT}'"),
            // Some servers make a TIMESTAMP required unless told otherwise.
            ("timestamp", _) if column.nullable => " NULL".into(),
            _ => String::new(),
        };
        format!(
            "{}{}{comment}",
            collation.map(charset).unwrap_or_default(),
            if column.next_id.is_some() { " AUTO_INCREMENT" } else { "" }
        )
    }

    fn can_count(&self, column: &Column, table: &Table) -> bool {
        table.primary_key.first() == Some(&column.name) && matches!(column.ty, Type::Integer { .. })
    }

    fn now(&self, column: &Column) -> Option<String> {
        let digits = crate::dialect::arguments(&column.type_name()).first().copied().unwrap_or(0);
        match (types::family(column), &column.ty) {
            ("date", _) => Some("(CURRENT_DATE)".into()),
            ("datetime", Type::Instant(_)) => Some(format!("(UTC_TIMESTAMP({digits}))")),
            ("datetime" | "timestamp", _) => Some(format!("CURRENT_TIMESTAMP({digits})")),
            _ => None,
        }
    }

    fn constant_default(&self, column: &Column, literal: String) -> String {
        if types::is_large(column) { format!("({literal})") } else { literal }
    }

    fn create_table(&self, name: &TableName, definitions: &str, table: &Table, _: bool) -> String {
        let counter = table
            .columns
            .iter()
            .find_map(|column| column.next_id)
            .map(|next| format!(" AUTO_INCREMENT = {}", next.max(1)));
        format!(
            "CREATE TABLE {} ({definitions}) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4{}",
            self.table(name),
            counter.unwrap_or_default()
        )
    }

    /// One statement builds them all in one pass over the table.
    fn create_indexes(&self, name: &TableName, table: &Table, indexes: &[Index]) -> Vec<String> {
        let add = |index: &Index| {
            let chars = share(table, &index.columns.iter().map(|(name, _)| name).collect::<Vec<_>>());
            let part = |(name, descending): &(String, bool)| {
                let column = table.position(name).map(|position| &table.columns[position]);
                let is_long = |column: &Column| {
                    types::is_large(column)
                        || (!index.unique
                            && column.limits.max_chars > Some(chars.max(INDEX_CHARS / index.columns.len() as u64)))
                };
                let prefix = if column.is_some_and(is_long) { format!("({})", chars.min(191)) } else { String::new() };
                format!("{}{prefix}{}", self.quote(name), if *descending { " DESC" } else { "" })
            };
            let parts: Vec<String> = index.columns.iter().map(part).collect();
            format!(
                "ADD {}INDEX {} ({})",
                if index.unique { "UNIQUE " } else { "" },
                self.quote(&index.name),
                parts.join(", ")
            )
        };
        let additions: Vec<String> = indexes.iter().map(add).collect();
        (!indexes.is_empty())
            .then(|| format!("ALTER TABLE {} {}", self.table(name), additions.join(", ")))
            .into_iter()
            .collect()
    }

    /// One statement renames all the tables or none.
    fn rename(&self, renames: &[(TableName, TableName)]) -> Vec<String> {
        let pairs: Vec<String> =
            renames.iter().map(|(from, to)| format!("{} TO {}", self.table(from), self.table(to))).collect();
        (!pairs.is_empty()).then(|| format!("RENAME TABLE {}", pairs.join(", "))).into_iter().collect()
    }

    /// LOCK TABLES would keep readers out too, so runs that need a table to themselves agree on a named lock.
    fn begin(&self, transaction: &Transaction) -> Vec<String> {
        // Only TIMESTAMP needs the session in UTC. Otherwise the target's defaults tell the time in the server's zone.
        let needs_utc = transaction.columns.iter().any(|column| types::family(column) == "timestamp");
        let zone = (!needs_utc).then(|| "SET time_zone = @@global.time_zone".to_string());
        const YEAR: u32 = 31_536_000;
        let lock = |table| {
            format!("DO GET_LOCK(SHA2({}, 224), {YEAR})", self.literal(&format!("rowlift {}", self.table(table))))
        };
        transaction
            .tables
            .iter()
            .filter(|_| transaction.exclusive)
            .map(lock)
            .chain(zone)
            .chain(["START TRANSACTION".into()])
            .collect()
    }

    fn check_references(&self, on: bool) -> Option<String> {
        Some(format!("SET foreign_key_checks = {}", on as u8))
    }

    fn lease(&self, run: u64) -> Option<[String; 2]> {
        let name = format!("'rowlift run {run:016x}'");
        Some([format!("SELECT GET_LOCK({name}, 0)"), format!("DO RELEASE_LOCK({name})")])
    }

    fn compares_loosely(&self, column: &Column) -> bool {
        let collation = column.native.as_ref().and_then(|native| native.collation.as_ref());
        collation.is_some_and(|name| !name.ends_with("_nopad_bin") && !name.ends_with("_0900_bin"))
    }

    fn equal_or_both_null(&self, left: &str, right: &str) -> String {
        format!("{left} <=> {right}")
    }

    fn joins_need_indexes(&self) -> bool {
        true
    }

    fn differs(&self, column: &Column, left: &str, right: &str) -> String {
        if has_length(column) {
            format!("NOT (CAST({left} AS BINARY) <=> CAST({right} AS BINARY))")
        } else {
            format!("NOT ({left} <=> {right})")
        }
    }

    fn update_from(&self, update: &Update) -> String {
        let Update { target, source, matched, condition, .. } = update;
        format!(
            "UPDATE {target} AS t JOIN {source} AS s ON {matched} SET {} WHERE {condition}",
            update.assignments("t.")
        )
    }

    fn delete(&self, target: &str, condition: &str) -> String {
        format!("DELETE t FROM {target} AS t WHERE {condition}")
    }
}
