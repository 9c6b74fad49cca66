//! Rows as bytes that compare as their values do, and of which none starts with another.

use arrow_array::ArrayRef;
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::{DataType, SortOptions};
use rowlift_store::{Entries, Store, Tree};

use super::circuit::{Delta, Outcome, conformed};

pub struct Codec {
    converter: RowConverter,
    types: Vec<DataType>,
}

/// Without columns, each row is empty.
#[derive(Default)]
pub struct Encoded(Option<Rows>);

impl Encoded {
    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}

impl Codec {
    pub fn new(types: impl IntoIterator<Item = DataType>) -> Outcome<Codec> {
        Codec::sorted(types.into_iter().map(|ty| (ty, SortOptions::default())))
    }

    pub fn sorted(columns: impl IntoIterator<Item = (DataType, SortOptions)>) -> Outcome<Codec> {
        let field = |(ty, options): (DataType, _)| (SortField::new_with_options(ty.clone(), options), ty);
        let (fields, types) = columns.into_iter().map(field).unzip();
        Ok(Codec { converter: RowConverter::new(fields)?, types })
    }

    pub fn encode<'a>(&self, columns: impl IntoIterator<Item = &'a ArrayRef>) -> Outcome<Encoded> {
        let columns = columns.into_iter().zip(&self.types).map(|(array, ty)| conformed(array, ty));
        let columns = columns.collect::<Outcome<Vec<_>>>()?;
        Ok(Encoded((!columns.is_empty()).then(|| self.converter.convert_columns(&columns)).transpose()?))
    }

    pub fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Outcome<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        Ok(self.converter.convert_rows(rows.map(|row| parser.parse(row)))?)
    }

    pub fn nulls(&self, rows: usize) -> Vec<ArrayRef> {
        self.types.iter().map(|ty| arrow_array::new_null_array(ty, rows)).collect()
    }
}

#[derive(Default)]
pub struct RowList {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl RowList {
    #[inline]
    pub fn push(&mut self, row: &[u8]) {
        self.bytes.extend_from_slice(row);
        self.ends.push(self.bytes.len());
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        &self.bytes[row.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[row]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|row| self.get(row))
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// With what each row will cost when it is worked on.
    pub fn size(&self) -> usize {
        self.bytes.len() + 24 * self.ends.len()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}

/// A delta whose rows are still encoded, each in `N` pieces.
pub struct Pending<const N: usize> {
    pub lists: [RowList; N],
    pub weights: Vec<i64>,
}

impl<const N: usize> Pending<N> {
    pub fn new() -> Self {
        Pending { lists: std::array::from_fn(|_| RowList::default()), weights: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, pieces: [&[u8]; N], weight: i64) {
        if weight != 0 {
            self.lists.iter_mut().zip(pieces).for_each(|(list, piece)| list.push(piece));
            self.weights.push(weight);
        }
    }

    pub fn size(&self) -> usize {
        self.lists.iter().map(RowList::size).sum()
    }

    pub fn clear(&mut self) {
        self.lists.iter_mut().for_each(RowList::clear);
        self.weights.clear();
    }

    /// The columns of all pieces, side by side.
    pub fn take(&mut self, codecs: [&Codec; N]) -> Outcome<Delta> {
        let pieces = self.lists.iter().zip(codecs).map(|(list, codec)| codec.decode(list.iter()));
        let delta = Delta { columns: pieces.collect::<Outcome<Vec<_>>>()?.concat(), weights: self.weights.clone() };
        self.clear();
        Ok(delta)
    }
}

/// The key of an entry in a bag of rows, which so are grouped by a key and ordered within it. The lengths of the first
/// two parts come last, each as one byte or else as four and a 255.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub key: &'a [u8],
    pub order: &'a [u8],
    pub row: &'a [u8],
}

impl<'a> Parts<'a> {
    #[inline]
    pub fn of(mut entry: &'a [u8]) -> Parts<'a> {
        let mut length = || match entry {
            [rest @ .., a, b, c, d, u8::MAX] => {
                entry = rest;
                u32::from_le_bytes([*a, *b, *c, *d]) as usize
            }
            _ => entry.split_off_last().map_or(0, |length| usize::from(*length)),
        };
        let (order_length, key_length) = (length(), length());
        let (key, rest) = entry.split_at(key_length);
        let (order, row) = rest.split_at(order_length);
        Parts { key, order, row }
    }

    #[inline]
    pub fn push(self, weight: i64, entries: &mut Entries) {
        let (mut lengths, mut used) = ([u8::MAX; 10], 0);
        for length in [self.key.len(), self.order.len()] {
            lengths[used..][..4].copy_from_slice(&(length as u32).to_le_bytes());
            lengths[used + 4] = u8::MAX;
            used += if length < usize::from(u8::MAX) { 1 } else { 5 };
        }
        entries.push_parts(&[self.key, self.order, self.row, &lengths[..used]], weight, &[]);
    }
}

/// Adds rows to a bag, each with its key and order.
pub fn arrange(store: &mut Store, tree: Tree, [key, order, row]: [&Encoded; 3], weights: &[i64]) -> Outcome {
    let mut entries = Entries::default();
    for (at, &weight) in weights.iter().enumerate().filter(|(_, weight)| **weight != 0) {
        Parts { key: key.get(at), order: order.get(at), row: row.get(at) }.push(weight, &mut entries);
    }
    Ok(store.write(tree, &mut entries)?)
}
