//! How a table's rows lie in the log, and their way into the builders.

use mysql_common::io::ParseBuf;
use rowlift_core::Result;
use rowlift_core::change_log::RowChange;
use rowlift_core::values::Unfit;

use super::cell::{Form, LONGLONG, Width};
use super::spelling::Spelling;
use super::stream::malformed;
use super::tables::Followed;
use crate::capture::gather::Gather;

pub struct Layout {
    pub table: usize,
    /// For each cell of a row.
    widths: Vec<Width>,
    /// For each column of the catalog, the cell that fills it.
    columns: Vec<Option<(usize, Form)>>,
    /// The columns of the key.
    key: Vec<usize>,
}

/// A row's cells. NULL is nothing.
type Image<'e> = Vec<Option<&'e [u8]>>;

impl Layout {
    /// From the log's list of types and their details. Nothing, if they are not those of the table.
    pub fn new(
        (position, table): (usize, &Followed),
        (types, details): (&[u8], &[u8]),
        is_mariadb: bool,
        spelling: &mut Spelling,
    ) -> Result<Option<Layout>> {
        let key: Vec<usize> = table.table.primary_key.iter().filter_map(|name| table.table.position(name)).collect();
        let mut layout = Layout { table: position, widths: Vec::new(), columns: vec![None; table.columns.len()], key };
        let (mut types, mut details) = (types.iter(), ParseBuf(details));
        for (cell, (column, _)) in table.present().enumerate() {
            let Some(&ty) = types.next() else { return Ok(None) };
            let Some((width, form)) = Form::of(ty, &mut details, table, column, spelling)? else { return Ok(None) };
            layout.widths.push(width);
            layout.columns[column] =
                (table.columns[column].is_needed || layout.key.contains(&column)).then_some((cell, form));
        }
        // MariaDB keeps a hidden hash for each unique index over long values.
        layout.widths.extend(types.clone().map(|_| Width::Fixed(8)));
        Ok(types.all(|&ty| ty == LONGLONG && is_mariadb).then_some(layout))
    }

    pub fn cells(&self) -> usize {
        self.widths.len()
    }

    #[inline]
    fn split<'e>(&self, data: &mut &'e [u8], image: &mut Image<'e>) -> Option<()> {
        let (nulls, mut rest) = data.split_at_checked(self.widths.len().div_ceil(8))?;
        image.clear();
        for (cell, width) in self.widths.iter().enumerate() {
            let is_null = nulls[cell / 8] >> (cell % 8) & 1 == 1;
            image.push(if is_null { None } else { Some(width.cut(&mut rest)?) });
        }
        *data = rest;
        Some(())
    }

    /// About how many bytes the rows take as columns, where a NULL takes as much as a number.
    pub fn weight(&self, data: &[u8]) -> usize {
        let (mut rest, mut image) = (data, Vec::with_capacity(self.cells()));
        self.split(&mut rest, &mut image);
        let nulls = image.iter().filter(|cell| cell.is_none()).count();
        data.len() + data.len() / (data.len() - rest.len()).max(1) * nulls * 8
    }

    pub fn gather(&self, kind: RowChange, mut data: &[u8], gather: &mut Gather, spelling: &mut Spelling) -> Result<()> {
        let (mut before, mut image) = (Vec::new(), Vec::with_capacity(self.cells()));
        while !data.is_empty() {
            let mut kind = kind;
            if kind == RowChange::Update {
                self.split(&mut data, &mut before).ok_or_else(malformed)?;
            }
            self.split(&mut data, &mut image).ok_or_else(malformed)?;
            let has_changed =
                |&column: &usize| self.columns[column].is_some_and(|(cell, _)| before[cell] != image[cell]);
            if kind == RowChange::Update && (self.key.is_empty() || self.key.iter().any(has_changed)) {
                self.push(RowChange::Delete, &before, gather, spelling)?;
                kind = if self.key.is_empty() { RowChange::Insert } else { RowChange::Moved };
            }
            self.push(kind, &image, gather, spelling)?;
        }
        Ok(())
    }

    #[inline]
    fn push(&self, kind: RowChange, image: &Image, gather: &mut Gather, spelling: &mut Spelling) -> Result<()> {
        let (rows, is_whole) = (gather.row(self.table, kind), kind != RowChange::Delete || self.key.is_empty());
        for (column, source) in self.columns.iter().enumerate() {
            let builder = &mut rows.builders[column];
            let cell = source.as_ref().and_then(|(cell, form)| Some((form, image[*cell]?)));
            let Some((form, bytes)) = cell.filter(|_| is_whole || self.key.contains(&column)) else {
                builder.push_null();
                continue;
            };
            if form.push_plain(bytes, builder) {
                continue;
            }
            let mut text = Vec::new();
            match form.push(bytes, builder, &mut text, spelling)? {
                Ok(()) => {}
                Err(Unfit::ZeroDate) if spelling.zero_dates_as_null => builder.push_null(),
                Err(cause) => rows.misfit(column, &text, cause),
            }
        }
        Ok(())
    }
}
