//! The table in which a resumable run lists the pieces that it has staged, each in the transaction of its rows.

use rowlift_core::{Checkpoint, Column, Op, Result, Table, TableName, Type};

use super::ddl;
use super::job::Job;
use super::scratch::is_op;
use crate::catalog::cells;
use crate::session::Session;

/// There is one beside each staging table.
pub struct Ledger(pub TableName);

impl Ledger {
    pub fn of(staging: &TableName) -> Self {
        Self(staging.sibling(format!("{}_done", staging.name)))
    }

    /// Its key keeps a piece from being staged twice.
    pub fn create(&self, session: &mut dyn Session) -> Result<()> {
        let mut piece = Column::new("piece", Type::Text);
        piece.limits.max_chars = Some(64);
        let columns = vec![piece, Column::new("row_count", Type::INT64), Column::new("reject_count", Type::INT64)];
        let mut table = Table::new(self.0.clone(), columns);
        table.primary_key = vec!["piece".into()];
        ddl::create_own_table(session, table)
    }

    pub fn record(&self, session: &mut dyn Session, checkpoint: &Checkpoint) -> Result<()> {
        let dialect = session.dialect();
        let (table, piece) = (dialect.table(&self.0), dialect.literal(&checkpoint.piece));
        session
            .execute(&format!("INSERT INTO {table} VALUES ({piece}, {}, {})", checkpoint.rows, checkpoint.rejected))
            .map(drop)
    }

    /// The checkpoints, provided that the staging table holds just their rows. A crash of the server may empty it.
    pub fn read(&self, session: &mut dyn Session, job: &Job) -> Result<Option<Vec<Checkpoint>>> {
        let dialect = session.dialect();
        let rows = session.query(&format!("SELECT * FROM {}", dialect.table(&self.0)))?;
        let checkpoint = |[piece, rows, rejected]: [String; 3]| Checkpoint {
            piece,
            rows: rows.parse().unwrap_or(0),
            rejected: rejected.parse().unwrap_or(0),
        };
        let checkpoints: Vec<_> = rows.into_iter().map(cells).map(checkpoint).collect();
        let counted = if job.has_ops { format!("NOT ({})", is_op(&*dialect, Op::Keep)) } else { "1 = 1".into() };
        let staged = session.count(&format!("{} s WHERE {counted}", dialect.table(&job.staging)))?;
        let listed: u64 = checkpoints.iter().map(|checkpoint| checkpoint.rows).sum();
        Ok((staged == listed).then_some(checkpoints))
    }
}
