use crate::Error;

/// Why a value cannot arrive unchanged.
#[derive(Clone, Debug, PartialEq)]
pub enum Unfit {
    NotOfType,
    OutOfRange,
    TooPrecise,
    TooLong,
    WrongLength,
    NotAChoice,
    Null,
    NullKey,
    Nul,
    NotFinite,
    NotUtf8,
    ZeroDate,
    HasOffset,
    /// The value contradicts a guess that was made from a sample.
    Misguess,
    /// A reason and a fix in the finder's own words.
    Other(Box<(String, String)>),
}

impl Unfit {
    pub fn other(reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Unfit::Other(Box::new((reason.into(), fix.into())))
    }

    /// For a cause that needs no column to be understood.
    pub fn into_error(self) -> Error {
        Error::new(self.reason("")).fix(self.fix(""))
    }

    /// The same for a row that `--rejects` would have taken.
    pub fn stops_run(&self, place: String) -> Error {
        Error::new(self.reason("")).at(place).fix(self.fix("") + "; or set such rows aside with --rejects FILE")
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Unfit::Null | Unfit::NullKey)
    }

    /// Completes a sentence that begins with the value.
    pub fn reason(&self, type_name: &str) -> String {
        match self {
            Unfit::NotOfType | Unfit::Misguess => format!("is not a valid {type_name}"),
            Unfit::OutOfRange => format!("is outside the range of {type_name}"),
            Unfit::TooPrecise => format!("has more digits than {type_name} keeps"),
            Unfit::TooLong => format!("is too long for {type_name}"),
            Unfit::WrongLength => format!("would be padded by {type_name}"),
            Unfit::NotAChoice => format!("is not one of the values of {type_name}"),
            Unfit::Null => "is not allowed, as the column is NOT NULL".into(),
            Unfit::NullKey => "cannot be part of a key".into(),
            Unfit::Nul => "holds a NUL character, which the target cannot store in text".into(),
            Unfit::NotFinite => format!("cannot be stored in the target's {type_name}"),
            Unfit::NotUtf8 => "is not valid UTF-8".into(),
            Unfit::ZeroDate => "is a zero date, which the target cannot store".into(),
            Unfit::HasOffset => format!("has an offset, which {type_name} cannot keep"),
            Unfit::Other(words) => words.0.clone(),
        }
    }

    pub fn fix(&self, column: &str) -> String {
        match self {
            Unfit::NotOfType | Unfit::Misguess => {
                "correct the value or the column's type; --date-format, --decimal-comma and --null describe other \
                 spellings in a file"
                    .into()
            }
            Unfit::OutOfRange | Unfit::TooPrecise | Unfit::TooLong | Unfit::WrongLength | Unfit::NotAChoice => {
                format!(
                    "correct the value, or give the column a type that holds it (for a new target: --type '{column}=text')"
                )
            }
            Unfit::Null => "supply a value, or let the target's column accept NULL".into(),
            Unfit::NullKey => "give every row a key, or choose other columns with --key".into(),
            Unfit::Nul => format!("remove the character, or load the column as bytes with --type '{column}=binary'"),
            Unfit::NotFinite => format!("correct the value, or load the column as text with --type '{column}=text'"),
            Unfit::NotUtf8 => "correct the value in the source".into(),
            Unfit::ZeroDate => "add --zero-dates-as-null to load such dates as NULL".into(),
            Unfit::HasOffset => format!("add --type '{column}=timestamptz' to store such times in UTC"),
            Unfit::Other(words) => words.1.clone(),
        }
    }
}
