//! Lets the database leave out the columns and rows that nobody needs.
//!
//! Every test is made again afterwards. So it is enough that the database passes each row that would pass there.

use rowlift_core::values::{Builder, Speller};
use rowlift_core::{Column, Test, Type, Wishes};

use crate::dialect::Dialect;

/// What is selected, and which rows.
#[derive(Default)]
pub struct Pushdown {
    pub select: String,
    conditions: Vec<String>,
}

impl Pushdown {
    /// `names` are the columns in SQL, and `expressions` what is selected for each.
    pub fn new(
        dialect: &dyn Dialect,
        columns: &[Column],
        (names, expressions): (&[String], &[String]),
        wishes: &Wishes,
    ) -> Self {
        let chosen = expressions
            .iter()
            .enumerate()
            .map(|(position, expression)| if wishes.needs(position) { expression } else { "NULL" });
        let condition =
            |(position, test): &(usize, Test)| condition(dialect, &columns[*position], &names[*position], test);
        Self {
            select: chosen.collect::<Vec<_>>().join(", "),
            conditions: wishes.tests.iter().filter_map(condition).collect(),
        }
    }

    pub fn of_table(dialect: &dyn Dialect, columns: &[Column], wishes: &Wishes) -> Self {
        let names: Vec<String> = columns.iter().map(|column| dialect.quote(&column.name)).collect();
        Self::new(dialect, columns, (&names, &names), wishes)
    }

    /// Adds the conditions to what follows a table's name, which may end in a `WHERE` clause.
    pub fn after(&self, clauses: &str) -> String {
        let add = |so_far: String, condition: &String| {
            format!("{so_far} {} {condition}", if so_far.contains(" WHERE ") { "AND" } else { "WHERE" })
        };
        self.conditions.iter().fold(clauses.into(), add)
    }
}

fn condition(dialect: &dyn Dialect, column: &Column, name: &str, test: &Test) -> Option<String> {
    const ORDERED: [&str; 12] = [
        "tinyint",
        "smallint",
        "mediumint",
        "int",
        "integer",
        "bigint",
        "decimal",
        "numeric",
        "date",
        "datetime",
        "timestamp",
        "seconddate",
    ];
    // A collation may call more texts equal than their bytes do, and never fewer. Its order is its own.
    const TEXTS: [&str; 7] = ["text", "mediumtext", "longtext", "char", "character", "varchar", "nvarchar"];
    let declaration =
        column.native.as_ref().filter(|_| dialect.keeps_declared_type(column))?.declaration.to_lowercase();
    let family = declaration.split(['(', ' ']).next().filter(|_| !declaration.ends_with(']'))?;
    let is_ordered = ORDERED.contains(&family) && column.ty != Type::Numeric;
    let constant = |text: &String| {
        let mut builder = Builder::new(&column.ty, 1);
        builder.push_text(text.as_bytes()).ok()?;
        let text = Speller::new(&builder.finish().ok()?, &column.ty, dialect.notation()).to_text(0)?;
        // Every character set has these, and every time type those years.
        let is_safe = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
            && (!column.ty.has_date() || ("1971".."2038").contains(&&*text));
        is_safe.then(|| dialect.constant(column, &text))
    };
    match test {
        // A zero date may be read as NULL.
        Test::IsNull(is_null) if !column.ty.has_date() => {
            Some(format!("{name} IS {}NULL", if *is_null { "" } else { "NOT " }))
        }
        Test::Compare(operator, value) if is_ordered => Some(format!("{name} {operator} {}", constant(value)?)),
        Test::NullOrAtLeast(value) if is_ordered && !column.nullable => Some(format!("{name} >= {}", constant(value)?)),
        Test::NullOrAtLeast(value) if is_ordered => Some(format!("({name} >= {} OR {name} IS NULL)", constant(value)?)),
        Test::OneOf(values) if is_ordered || (TEXTS.contains(&family) && column.ty == Type::Text) => {
            Some(format!("{name} IN ({})", values.iter().map(constant).collect::<Option<Vec<_>>>()?.join(", ")))
        }
        _ => None,
    }
}
