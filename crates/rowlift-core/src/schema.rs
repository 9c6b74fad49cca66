use std::fmt;
use std::sync::Arc;

use arrow_schema::{Field, Fields, Schema, SchemaRef};

use crate::Type;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    pub fn new(name: impl Into<String>) -> Self {
        Self { schema: None, name: name.into() }
    }

    /// Another table of the same schema.
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self { schema: self.schema.clone(), name: name.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// The shape of a table or file, in terms that every connector understands.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    /// Its engine does not enforce the primary key.
    pub key_may_repeat: bool,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The names were made up because the source has none, so columns match by position.
    pub unnamed: bool,
    /// It states no types, so they are guessed from its text, and it gives whichever are wished.
    pub guessed: bool,
    /// Its engine turns names without quotes into upper case.
    pub upper_case: bool,
    /// What the original has and this description cannot carry, such as `trigger audit`.
    pub left_out: Vec<String>,
    /// What reading passes over, such as a title above the header.
    pub skipped: Vec<String>,
}

impl Table {
    pub fn new(name: TableName, columns: Vec<Column>) -> Self {
        Self { name, columns, ..Self::default() }
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|candidate| candidate.name == column)
    }

    pub fn column_names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    /// Gives each column the name at its position, in the keys and indexes too.
    pub fn rename_columns(&mut self, names: Vec<String>) {
        let old = self.column_names();
        let keys = self.foreign_keys.iter_mut().flat_map(|key| &mut key.columns);
        let indexed = self.indexes.iter_mut().flat_map(|index| &mut index.columns).map(|(name, _)| name);
        for name in keys.chain(indexed).chain(&mut self.primary_key) {
            old.iter().position(|old| old == name).inspect(|&position| name.clone_from(&names[position]));
        }
        self.columns.iter_mut().zip(names).for_each(|(column, name)| column.name = name);
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
    pub limits: Limits,
    pub native: Option<Native>,
    pub default: Option<DefaultValue>,
    /// The column has an id counter, which would give this value next.
    pub next_id: Option<i128>,
    /// The database computes the column, so it cannot be written.
    pub generated: bool,
    /// The column stores whatever it is given, so the source's type wins over `ty`.
    pub untyped: bool,
    /// Its type is a guess, and no value has been seen.
    pub is_blank: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
            nullable: true,
            limits: Limits::default(),
            native: None,
            default: None,
            next_id: None,
            generated: false,
            untyped: false,
            is_blank: false,
        }
    }

    /// The type as the column's owner spells it.
    pub fn type_name(&self) -> String {
        self.native.as_ref().map_or_else(|| self.ty.to_string(), |native| native.declaration.clone())
    }

    /// The column's own declaration, if it comes from `engine`.
    pub fn native_in(&self, engine: &str) -> Option<&Native> {
        self.native.as_ref().filter(|native| native.engine == engine)
    }

    /// The type in which values of type `given` travel to this column, if it is finer than the column's own.
    pub fn finer_type_for(&self, given: &Type) -> Option<Type> {
        let digits = self.limits.finest_digits?;
        given.has_nanoseconds().then(|| self.ty.with_second_digits(digits))
    }

    pub fn is_declared_like(&self, other: &Column) -> bool {
        let Some(theirs) = &other.native else { return false };
        self.native_in(theirs.engine).is_some_and(|ours| ours.declaration == theirs.declaration)
    }
}

/// The layout of batches with these columns.
pub fn arrow_schema(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(
        columns.iter().map(|column| Field::new(&column.name, column.ty.storage(), true)).collect::<Fields>(),
    ))
}

/// What a column refuses beyond its type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub max_chars: Option<u64>,
    /// A character beyond U+FFFF counts as two.
    pub counts_utf16: bool,
    pub max_bytes: Option<u64>,
    /// Shorter values would come back padded.
    pub exact_bytes: Option<u64>,
    /// The only texts that the column holds.
    pub choices: Option<Vec<String>>,
    /// A value is any of the choices in their order, with commas between them.
    pub combines_choices: bool,
    pub no_nul: bool,
    pub no_nan: bool,
    pub no_infinity: bool,
    /// The numbers 1 to 99 would be given a century.
    pub no_short_years: bool,
    /// Dates lie in the years 1 to 9999.
    pub common_years: bool,
    /// The ten days that October 1582 skipped do not exist.
    pub calendar_gap: bool,
    /// Times have this many fractional digits in all years, which is more than any one storage holds. They travel as
    /// microseconds, as nanoseconds or as text, whichever the values need.
    pub finest_digits: Option<u8>,
    /// A floating decimal, or a number within JSON, keeps this many significant digits.
    pub significant_digits: Option<u8>,
    /// Numbers are kept as 64-bit integers or doubles, whatever the declaration says.
    pub double_digits: bool,
    /// Decimals are kept as 32-bit floats.
    pub float_digits: bool,
    /// The server rounds this type's values in a way that only it can check. This is the type without the rounding.
    pub unrounded: Option<String>,
}

/// A type in its engine's own words, which lets a copy within that engine keep it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Native {
    pub engine: &'static str,
    pub declaration: String,
    pub collation: Option<String>,
    /// A comment that ends the column's definition, and marks a meaning that the engine has no type for.
    pub remark: &'static str,
    /// The engine's own number for the type, where it has one.
    pub code: u32,
    /// User-defined types that the declaration needs, each as its name and the statement that makes it, in order.
    pub definitions: Vec<(String, String)>,
}

impl Native {
    pub fn new(engine: &'static str, declaration: impl Into<String>) -> Self {
        Self { engine, declaration: declaration.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum DefaultValue {
    /// A constant, spelled as in a CSV file.
    Constant(String),
    /// The current date or time.
    Now,
    /// An expression that any database of the column's own engine understands.
    BuiltIn(String),
    /// An expression that is not carried over.
    Other(String),
}

#[derive(Clone, Debug)]
pub struct Index {
    pub name: String,
    pub unique: bool,
    /// Each column with whether it is in descending order.
    pub columns: Vec<(String, bool)>,
}

#[derive(Clone, Debug)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    /// A standard action such as `CASCADE` or `NO ACTION`.
    pub on_delete: String,
    pub on_update: String,
}
