use rowlift_core::{Column, Table, TableName, Type};

use super::catalog::SEQUENCE;
use super::{ENGINE, types};
use crate::catalog::{HEIR, Question, ROW_POLICY};
use crate::dialect::{Dialect, Traits, Transaction, format_name};
use crate::statement::Lexicon;

pub struct Postgres;

const PRIVATE_SCHEMA: &str = "pg_temp";

impl Dialect for Postgres {
    fn in_utc(&self, time: String, given: &Type, wanted: &Type) -> String {
        match (matches!(given, Type::Instant(_)), matches!(wanted, Type::Instant(_))) {
            (false, true) => format!("({time}::timestamp AT TIME ZONE 'UTC')"),
            (true, false) => format!("({time} AT TIME ZONE 'UTC')"),
            _ => time,
        }
    }

    fn traits(&self) -> Traits {
        Traits { engine: ENGINE, max_name_bytes: 63, max_columns: 1600, lacks_nanoseconds: true, ..Traits::USUAL }
    }

    fn lexicon(&self) -> Lexicon {
        Lexicon { dollar_strings: true, ..Lexicon::default() }
    }

    fn catalog_query(&self, question: Question, schema: &str, tables: &str) -> String {
        let in_schema =
            format!("c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = {})", self.literal(schema));
        let chosen = format!("(SELECT c.oid FROM pg_class c WHERE {in_schema} AND c.relname IN ({tables}))");
        let action = |code| {
            format!(
                "CASE {code} WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' WHEN 'd' THEN 'SET DEFAULT' WHEN 'r' THEN 'RESTRICT' ELSE 'NO ACTION' END"
            )
        };
        let foreign_keys = |side: &str, parent: &str| {
            format!(
                "SELECT cn.nspname, c.relname, k.conname, ca.attname, pn.nspname, p.relname, pa.attname, {}, {}
                 FROM pg_constraint k CROSS JOIN unnest(k.conkey, k.confkey) WITH ORDINALITY AS u(child, parent, position)
                 JOIN pg_class c ON c.oid = k.conrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace
                 JOIN pg_class p ON {parent} JOIN pg_namespace pn ON pn.oid = p.relnamespace
                 JOIN pg_attribute ca ON (ca.attrelid, ca.attnum) = (c.oid, u.child)
                 JOIN pg_attribute pa ON (pa.attrelid, pa.attnum) = (k.confrelid, u.parent)
                 WHERE k.contype = 'f' AND {side} IN {chosen} ORDER BY 1, 2, 3, u.position",
                action("k.confdeltype"),
                action("k.confupdtype"),
            )
        };
        match question {
            Question::Relations => format!(
                "SELECT relname, CASE WHEN relkind IN ('v', 'm', 'f') THEN 'view' WHEN relispartition THEN 'partition' ELSE 'table' END
                 FROM pg_class c WHERE {in_schema} AND relkind IN ('r', 'p', 'v', 'm', 'f')"
            ),
            Question::TakenNames => format!("SELECT relname FROM pg_class c WHERE {in_schema}"),
            Question::Indexes => format!(
                "SELECT t.relname, c.relname, i.indisprimary::int, i.indisunique::int, a.attname, u.flags & 1,
                        (a.attname IS NOT NULL AND i.indpred IS NULL AND i.indisvalid AND NOT i.indisexclusion AND m.amname = 'btree')::int
                 FROM pg_index i CROSS JOIN unnest(i.indkey::int2[], i.indoption::int2[]) WITH ORDINALITY AS u(attnum, flags, position)
                 JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_class t ON t.oid = i.indrelid JOIN pg_am m ON m.oid = c.relam
                 LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (t.oid, u.attnum)
                 WHERE i.indrelid IN {chosen} AND u.position <= i.indnkeyatts ORDER BY 1, 2, u.position"
            ),
            Question::ForeignKeys => foreign_keys("k.conparentid = 0 AND k.convalidated AND k.conrelid", "p.oid = k.confrelid"),
            // A key that points at a partition points at its parents too.
 Question::References => foreign_keys("p.oid", "p.oid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_ancestors(k.confrelid)) || k.confrelid)"),
            Question::Extras => format!(
                "SELECT c.relname, x.kind, x.name FROM pg_class c JOIN (
                     SELECT tgrelid, 'trigger', tgname FROM pg_trigger WHERE NOT tgisinternal
                     UNION ALL SELECT conrelid, 'check', conname FROM pg_constraint WHERE contype = 'c'
                     UNION ALL SELECT conrelid, 'unvalidated key', conname FROM pg_constraint WHERE contype = 'f' AND NOT convalidated
                     UNION ALL SELECT conrelid, 'deferral of', conname FROM pg_constraint WHERE condeferrable
                     UNION ALL SELECT attrelid, 'collation of', attname FROM pg_attribute JOIN pg_collation l ON l.oid = attcollation
                               WHERE collname NOT IN ('default', 'C', 'POSIX')
                     UNION ALL SELECT inhparent, '{HEIR}', relname FROM pg_inherits JOIN pg_class h ON h.oid = inhrelid
                               WHERE NOT relispartition
                     UNION ALL SELECT attrelid, 'GENERATED ALWAYS of', attname FROM pg_attribute WHERE attidentity = 'a'
                     UNION ALL SELECT partrelid, 'partitioning', '' FROM pg_partitioned_table
                     UNION ALL SELECT oid, '{ROW_POLICY}', '' FROM pg_class WHERE relrowsecurity AND row_security_active(oid)
                 ) AS x(relid, kind, name) ON x.relid = c.oid WHERE c.oid IN {chosen} ORDER BY 1, 2, 3"
            ),
        }
    }

    fn declare(&self, table: &Table) -> Vec<Column> {
        table.columns.iter().map(types::declare).collect()
    }

    fn column_options(&self, column: &Column, table: &Table) -> String {
        let native = column.native.as_ref();
        let is_text_key = table.primary_key.contains(&column.name)
            && ["text", "character varying"].iter().any(|name| column.type_name().starts_with(name));
        match native.and_then(|native| native.collation.as_ref()) {
            Some(collation) => format!(" COLLATE {collation}"),
            None if is_text_key => " COLLATE \"C\"".into(),
            None => String::new(),
        }
    }

    fn can_count(&self, column: &Column, _: &Table) -> bool {
        !column.nullable && matches!(column.ty, Type::Integer { signed: true, .. } | Type::Decimal { scale: 0, .. })
    }

    fn now(&self, column: &Column) -> Option<String> {
        column.ty.has_date().then(|| if column.ty == Type::Date { "CURRENT_DATE" } else { "CURRENT_TIMESTAMP" }.into())
    }

    fn create_table(&self, name: &TableName, definitions: &str, _: &Table, disposable: bool) -> String {
        let is_unlogged = disposable && name.schema.as_deref() != Some(PRIVATE_SCHEMA);
        format!("CREATE {}TABLE {} ({definitions})", if is_unlogged { "UNLOGGED " } else { "" }, self.table(name))
    }

    fn private_name(&self, name: String) -> Option<TableName> {
        Some(TableName { schema: Some(PRIVATE_SCHEMA.into()), name })
    }

    fn truncate_private(&self, table: &TableName) -> Option<String> {
        Some(format!("TRUNCATE {}", self.table(table)))
    }

    /// With no statistics of the scratch table, the planner would often read a whole target for a few rows.
    fn expect_changes(&self, indexed: bool) -> Option<String> {
        let joins = ["hashjoin", "mergejoin", "material"].map(|kind| format!("; SET enable_{kind} = {}", !indexed));
        Some(format!("SET temp_buffers = '64MB'{}", joins.concat()))
    }

    fn type_exists(&self, name: &str) -> Option<String> {
        Some(format!("SELECT 1 WHERE to_regtype({}) IS NOT NULL", self.literal(name)))
    }

    /// A new table gets its counter only now, so that the sequence is named after the table and not its staging.
    fn advance_counter(&self, name: &TableName, column: &Column, next: i128, is_new: bool) -> Vec<String> {
        let (table, quoted) = (self.table(name), self.quote(&column.name));
        let mut statements = Vec::new();
        if is_new && ["smallint", "integer", "bigint"].contains(&column.type_name().as_str()) {
            statements.push(format!("ALTER TABLE {table} ALTER {quoted} ADD GENERATED BY DEFAULT AS IDENTITY"));
        } else if is_new {
            let stem = format!("{}_{}", name.name, column.name);
            let sequence = self.table(&name.sibling(format!("{}_seq", &stem[..stem.floor_char_boundary(59)])));
            statements.push(format!("CREATE SEQUENCE {sequence} OWNED BY {table}.{quoted}"));
            statements
                .push(format!("ALTER TABLE {table} ALTER {quoted} SET DEFAULT nextval({})", self.literal(&sequence)));
        }
        if column.ty.is_number() {
            statements.push(format!(
                "SELECT CASE WHEN has_sequence_privilege(q.seqrelid, 'UPDATE') THEN setval(q.seqrelid, least(m.used, q.seqmax)::bigint)
                        ELSE (SELECT max(id) FROM (SELECT nextval(q.seqrelid)
                              FROM generate_series(nextval(q.seqrelid), m.used - 1, q.seqincrement)) AS spent(id)) END
                 FROM pg_attribute a LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
                 JOIN pg_sequence q ON q.seqrelid = {SEQUENCE}, (SELECT greatest(max({quoted}), {}) FROM {table}) AS m(used)
                 WHERE a.attrelid = {}::regclass AND a.attname = {}
                   AND m.used > coalesce(pg_sequence_last_value(q.seqrelid), q.seqstart::numeric - 1)",
                next - 1,
                self.literal(&table),
                self.literal(&column.name),
            ));
        }
        statements
    }

    fn begin(&self, transaction: &Transaction) -> Vec<String> {
        let tables: Vec<String> = transaction.tables.iter().map(|table| self.table(table)).collect();
        // The lock lets readers in and keeps other writers out. A policy that would hide rows from a check fails instead.
        let lock = (transaction.exclusive && !tables.is_empty())
            .then(|| format!("; LOCK {} IN SHARE ROW EXCLUSIVE MODE; SET LOCAL row_security = off", tables.join(", ")));
        let lasts = transaction.must_last.then_some(
            "; SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'",
        );
        vec![format!(
            "BEGIN; SET LOCAL synchronous_commit = DEFAULT{}{}",
            lasts.unwrap_or_default(),
            lock.unwrap_or_default()
        )]
    }

    /// Foreign keys are checked at the end of a statement, so the changes become one.
    fn together(&self, statements: Vec<String>) -> Vec<String> {
        let steps: Vec<String> =
            statements.iter().enumerate().map(|(number, statement)| format!("step{number} AS ({statement})")).collect();
        (!steps.is_empty()).then(|| format!("WITH {} SELECT 1", steps.join(", "))).into_iter().collect()
    }

    fn lease(&self, run: u64) -> Option<[String; 2]> {
        Some([format!("SELECT pg_try_advisory_lock({run})::int"), format!("SELECT pg_advisory_unlock({run})")])
    }

    fn compares_loosely(&self, column: &Column) -> bool {
        let collation = column.native.as_ref().and_then(|native| native.collation.as_ref());
        column.type_name().ends_with("citext") || collation.is_some_and(|name| !name.ends_with("\"C\""))
    }

    /// Some types have no equality, and others call `1.0` and `1.00` equal. Their text tells them apart.
    fn differs(&self, column: &Column, left: &str, right: &str) -> String {
        match column.ty {
            Type::Integer { .. }
            | Type::Boolean
            | Type::Date
            | Type::Timestamp(_)
            | Type::Instant(_)
            | Type::Uuid
            | Type::Binary => {
                format!("{left} IS DISTINCT FROM {right}")
            }
            _ => format!("{left}::text COLLATE \"C\" IS DISTINCT FROM {right}::text COLLATE \"C\""),
        }
    }

    fn insert_select(&self, target: &str, columns: &str, select: &str, _: bool) -> String {
        format!("INSERT INTO {target} ({columns}) OVERRIDING SYSTEM VALUE {select}")
    }

    /// Unlike an update or an insert, this can use several of the server's cores.
    fn keep_result(&self, table: &TableName, select: &str) -> Option<String> {
        Some(format!("CREATE UNLOGGED TABLE {} AS {select}", self.table(table)))
    }

    fn analyze(&self, table: &TableName, key: &[String]) -> Option<String> {
        Some(format!("ANALYZE {} ({})", self.table(table), self.list(key)))
    }

    fn native_format(&self, columns: &[Column]) -> Option<String> {
        format_name(ENGINE, columns).filter(|_| columns.iter().all(types::is_portable))
    }
}
