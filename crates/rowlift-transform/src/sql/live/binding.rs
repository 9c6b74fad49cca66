//! Settles the types of an input, and makes them the same on every later start.

use rowlift_core::{Chunk, Chunks, Column, Delivery, Error, Part, Result, Source, Table, Type, Wishes};
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::sql::Sql;
use crate::sql::view::View;

/// What the first load found out about a column.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pin {
    pub name: String,
    /// The type in which it is read.
    given: String,
    /// The type in which SQL sees it.
    seen: String,
    /// That type is the user's or was measured, so the column's declaration does not describe it.
    is_recast: bool,
    is_blank: bool,
}

fn spelled(ty: &Type) -> String {
    if let Type::Nested(layout) = ty { layout.to_string() } else { ty.to_string() }
}

fn parsed(text: &str, likely: &Type) -> Result<Type> {
    if spelled(likely) == text { Ok(likely.clone()) } else { text.parse().or_else(|_| Ok(Type::Nested(text.parse()?))) }
}

impl Pin {
    pub fn of(given: &Column, seen: &Column) -> Pin {
        let is_recast = seen.native.is_none() && given.native.is_some();
        Pin {
            name: given.name.clone(),
            given: spelled(&given.ty),
            seen: spelled(&seen.ty),
            is_recast,
            is_blank: seen.is_blank,
        }
    }

    pub fn column(&self) -> Result<Column> {
        Ok(Column::new(&self.name, parsed(&self.given, &Type::Text)?))
    }
}

/// A table in the types that its rows have, and in those that SQL works in.
#[derive(Clone)]
pub struct Tables {
    pub given: Table,
    pub seen: Table,
}

pub struct Binding {
    pub tables: Tables,
    pub wishes: Wishes,
}

/// What the steps of a flow make of one input.
pub struct Demands<'a> {
    pub settings: &'a Settings,
    /// With the words of all steps, if any is SQL.
    pub sql: Option<&'a Sql>,
    /// No column passes the first step in the form in which it was read.
    pub is_whole: bool,
}

impl Demands<'_> {
    /// Without pins the source has been surveyed, or has no rows to offer.
    pub fn bind(&self, source: &mut dyn Source, pins: Option<&[Pin]>) -> Result<Binding> {
        let (declared, settings) = (source.table(), self.settings);
        let pin = |column: &Column| pins?.iter().find(|pin| pin.name == column.name);
        let (mut seen, mut columns) = match self.sql.filter(|_| pins.is_none()) {
            Some(sql) => View::of(source, sql, true).map(|view| (view.table, view.wishes))?,
            None => (declared.clone(), Vec::new()),
        };
        if !self.is_whole || pins.is_some() {
            columns = (settings.options.stated)(&declared);
        }
        for ((own, seen), wish) in declared.columns.iter().zip(&mut seen.columns).zip(&mut columns) {
            let is_read = self.is_whole || self.sql.is_some_and(|sql| sql.mentions(&own.name));
            // Other stated types wait for the output, since a script may be there to mend what does not fit them.
            wish.take_if(|wish| settings.scripted.is_some() && !is_read && wish.ty != Type::Text);
            if let Some(pin) = pin(own) {
                let base = if pin.is_recast { Column::new(&own.name, Type::Text) } else { own.clone() };
                *seen = Column { ty: parsed(&pin.seen, &own.ty)?, is_blank: pin.is_blank, ..base };
                if declared.guessed {
                    *wish = Some(Column::new(&own.name, parsed(&pin.given, &own.ty)?));
                }
            }
            if is_read && !self.is_whole && (declared.guessed || matches!(seen.ty, Type::Nested(_))) {
                wish.get_or_insert_with(|| seen.clone());
            }
        }
        let (delivery, engine) = match settings.scripted {
            _ if self.is_whole => (Delivery::Nested, None),
            Some(delivery) => (delivery, None),
            None => (settings.delivery, settings.engine),
        };
        let mut wishes = Wishes { delivery, engine, columns, ..Wishes::default() };
        let mut given = source.settle(&wishes)?;
        // A survey may have found another type than the declared one.
        let mut differs = false;
        for (column, wish) in given.columns.iter().zip(&mut wishes.columns) {
            if let Some(pin) = pin(column).filter(|pin| pin.given != spelled(&column.ty)) {
                (*wish, differs) = (Some(Column::new(&column.name, parsed(&pin.given, &column.ty)?)), true);
            }
        }
        if differs {
            given = source.settle(&wishes)?;
        }
        Ok(Binding { tables: Tables { seen: if self.sql.is_some() { seen } else { given.clone() }, given }, wishes })
    }
}

/// A table of a log as a source without rows, for planning.
pub struct Unread<F> {
    pub table: Table,
    pub settle: parking_lot::Mutex<F>,
}

impl<F: FnMut(&Wishes) -> Result<Table> + Send> Source for Unread<F> {
    fn table(&self) -> Table {
        self.table.clone()
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        self.settle.get_mut()(wishes)
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(Vec::new())
    }

    fn open(&self, _: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        Err(Error::new("the table has no parts"))
    }

    fn is_ordered(&self) -> bool {
        false
    }

    fn weight(&self) -> Option<u64> {
        None
    }
}
