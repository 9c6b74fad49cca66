//! Parsed feeds as one table, with a part for each.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{ArrayRef, StringArray};
use arrow_schema::DataType;
use rowlift_core::values::Builder;
use rowlift_core::{
    Batch, Chunk, Chunks, Column, Error, Part, Places, ReadOptions, Result, Source, Table, TableName, Type, Version,
    Wishes,
};

use super::{Feed, Item};
use crate::to_json;

const CATEGORIES: usize = 6;
/// A guess, by which items are cut into chunks.
const ITEM_BYTES: usize = 4000;

pub struct FeedSource {
    table: Table,
    feeds: Vec<Feed>,
    has_origin_column: bool,
    /// Whether the categories are given as a list, or else as JSON.
    gives_list: bool,
    chunk_items: usize,
}

fn list_of_text() -> Type {
    Type::Nested(DataType::new_list(DataType::Utf8, true))
}

impl FeedSource {
    /// Two publishers may use the same id, so where rows name their feed, that is part of the key.
    pub(super) fn new(
        name: String,
        mut feeds: Vec<Feed>,
        origin_column: Option<String>,
        read: &ReadOptions,
    ) -> Result<Self> {
        let texts = ["id", "link", "title", "summary", "content", "author"].map(|name| (name, Type::Text));
        let others = [
            ("categories", list_of_text()),
            ("published", Type::Instant(6)),
            ("updated", Type::Instant(6)),
            ("enclosure", Type::Text),
        ];
        let columns = texts.into_iter().chain(others).map(|(name, ty)| Column::new(name, ty));
        let mut table = Table::new(TableName::new(name), columns.collect());
        if let Some(name) = origin_column.as_ref().filter(|name| table.position(name).is_some()) {
            return Err(
                Error::new(format!("a feed already has a column {name}")).fix("give --filename-column another name")
            );
        }
        table.columns.extend(origin_column.iter().map(|name| Column::new(name, Type::Text)));
        table.primary_key = origin_column.iter().cloned().chain(["id".into()]).collect();
        table.columns.iter_mut().for_each(|column| column.nullable = !table.primary_key.contains(&column.name));
        let mut seen = std::collections::HashSet::new();
        feeds.retain(|feed| seen.insert(feed.label.clone()));
        let chunk_items = read.chunk_bytes.div_ceil(ITEM_BYTES);
        Ok(Self { table, feeds, has_origin_column: origin_column.is_some(), gives_list: true, chunk_items })
    }

    fn feed(&self, part: &Part) -> Result<&Feed> {
        let feed = self.feeds.iter().find(|feed| *feed.label == part.object);
        feed.ok_or_else(|| Error::new(format!("{} is gone", part.object)))
    }
}

impl Source for FeedSource {
    fn table(&self) -> Table {
        self.table.clone()
    }

    fn settle(&mut self, wishes: &Wishes) -> Result<Table> {
        self.gives_list = wishes.keeps_nested(CATEGORIES, &list_of_text());
        let mut table = self.table();
        if !self.gives_list {
            table.columns[CATEGORIES].ty = Type::Json;
        }
        Ok(table)
    }

    fn parts(&self) -> Result<Vec<Part>> {
        Ok(self.feeds.iter().map(|feed| Part { object: feed.label.to_string(), range: None }).collect())
    }

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>> {
        let feed = self.feed(part)?;
        let chunks = feed.document.items.chunks(self.chunk_items).zip((1..).step_by(self.chunk_items));
        Ok(Box::new(chunks.map(move |(items, first)| Ok(Box::new(Items { source: self, feed, items, first }) as _))))
    }

    /// Only the items count, since many feeds tell the time of each request.
    fn version(&self, part: &Part) -> Result<Option<Version>> {
        let items = serde_json::to_vec(&self.feed(part)?.document.items).map_err(std::io::Error::from)?;
        Ok(Some(Version { tag: blake3::hash(&items).to_hex()[..32].into(), repeats_chunks: true }))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn weight(&self) -> Option<u64> {
        Some(self.feeds.iter().map(|feed| feed.document.items.len() as u64).sum())
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let first = &self.feeds[0].document;
        [("format", first.format.into())].into_iter().chain(first.title.clone().map(|title| ("title", title))).collect()
    }
}

struct Items<'s> {
    source: &'s FeedSource,
    feed: &'s Feed,
    items: &'s [Item],
    first: u64,
}

impl Chunk for Items<'_> {
    fn weight(&self) -> u64 {
        self.items.len() as u64
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        let Items { source, feed, items, first } = *self;
        let texts = |text: &dyn Fn(&Item) -> Option<String>| -> ArrayRef {
            Arc::new(items.iter().map(text).collect::<StringArray>())
        };
        let times = |time: fn(&Item) -> Option<i64>| {
            let mut builder = Builder::new(&Type::Instant(6), items.len());
            for item in items {
                match time(item) {
                    Some(time) => builder.push_i64(time),
                    None => builder.push_null(),
                }
            }
            builder.finish()
        };
        let mut lists = ListBuilder::new(StringBuilder::new());
        items.iter().for_each(|item| lists.append_value(item.categories.iter().map(Some)));
        let lists: ArrayRef = Arc::new(lists.finish());
        let mut columns = vec![
            texts(&|item| item.id.clone()),
            texts(&|item| item.link.clone()),
            texts(&|item| item.title.clone()),
            texts(&|item| item.summary.clone()),
            texts(&|item| item.content.clone()),
            texts(&|item| (!item.authors.is_empty()).then(|| item.authors.join(", "))),
            if source.gives_list { lists } else { to_json(&lists)? },
            times(|item| item.published)?,
            times(|item| item.updated)?,
            texts(&|item| item.enclosure.clone()),
        ];
        columns.extend(source.has_origin_column.then(|| texts(&|_| Some(feed.label.to_string()))));
        Ok(Batch::new(columns, items.len(), Places::rows(feed.label.clone(), first)))
    }
}
