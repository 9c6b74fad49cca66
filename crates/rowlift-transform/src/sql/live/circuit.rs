//! The operators of a flow, and the changes that pass between them.
//!
//! An operator without state passes each delta on at once. One with state only notes it, and works when the
//! transaction is whole and all operators before it have worked. So no expression ever sees a row that was in neither
//! the old result nor the new, and none can fail on one.

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, DataType, SchemaRef};
use datafusion::arrow::compute::{cast, filter};
use datafusion::common::DataFusionError;
use rowlift_core::{Error, ErrorKind, Fault, interrupt};
use rowlift_store::{Store, Tree};

use crate::sql::errors::{ours, plain_words};
use crate::sql::exact::is_sum_overflow;

/// An error that those of the engine convert to.
pub struct Failure(Error);

pub type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        let kind = if is_sum_overflow(&error) { ErrorKind::Misguess } else { ErrorKind::Failed };
        Failure(ours(&error).unwrap_or_else(|| Error::of(kind, plain_words(&error)).at("--sql")))
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

/// Rows, each with how many times it comes, or with a negative weight how many times it goes.
#[derive(Clone, Default)]
pub struct Delta {
    pub columns: Vec<ArrayRef>,
    pub weights: Vec<i64>,
}

/// The engine's plans and its arrays may differ in details, such as the name of a list's field.
pub fn conformed(array: &ArrayRef, ty: &DataType) -> Outcome<ArrayRef> {
    Ok(if array.data_type() == ty { array.clone() } else { cast(array, ty)? })
}

impl Delta {
    pub fn rows(&self) -> usize {
        self.weights.len()
    }

    pub fn with(&self, columns: Vec<ArrayRef>) -> Delta {
        Delta { columns, weights: self.weights.clone() }
    }

    pub fn batch(&self, schema: &SchemaRef) -> Outcome<RecordBatch> {
        let columns =
            self.columns.iter().zip(schema.fields()).map(|(array, field)| conformed(array, field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Outcome<_>>()?, &options)?)
    }

    pub fn filtered(&self, mask: &BooleanArray) -> Outcome<Delta> {
        let columns = self.columns.iter().map(|column| filter(column, mask)).collect::<Result<_, _>>()?;
        let weights = mask.iter().zip(&self.weights).filter(|(passes, _)| *passes == Some(true));
        Ok(Delta { columns, weights: weights.map(|(_, weight)| *weight).collect() })
    }
}

/// All state is in the store, so an operator itself never changes.
pub trait Operator: Send + Sync {
    /// `port` tells which of its inputs the delta is from.
    fn take(&self, port: usize, delta: &Delta, out: &mut Outlet) -> Outcome;

    /// All of a transaction has been taken.
    fn evaluate(&self, _out: &mut Outlet) -> Outcome {
        Ok(())
    }
}

pub struct Work {
    pub store: Store,
    /// The first load is running.
    pub is_first: bool,
    /// The flow's, in bytes.
    pub memory: usize,
    pub sets_aside: bool,
    pub faults: Vec<Fault>,
}

impl Work {
    /// They wait in memory until their transaction has ended.
    const MOST_REJECTS: usize = 200_000;

    /// About how many bytes an operator gathers before it passes them on.
    pub fn batch_bytes(&self) -> usize {
        (self.memory / 128).clamp(1 << 10, 4 << 20)
    }

    pub fn reject(&mut self, fault: Fault) -> Outcome {
        match () {
            _ if !self.sets_aside => return Err(fault.into_error().into()),
            _ if self.faults.len() < Self::MOST_REJECTS => self.faults.push(fault),
            _ => return Err(fault.into_error().at("too many rows are rejected, for example").into()),
        }
        Ok(())
    }
}

struct Node {
    operator: Box<dyn Operator>,
    /// Each with its port.
    consumers: Vec<(usize, usize)>,
}

/// A node comes after its inputs.
#[derive(Default)]
pub struct Circuit {
    nodes: Vec<Node>,
    /// The first tree that is not yet taken.
    pub trees: usize,
    /// What is kept, in words for the user.
    pub notes: Vec<String>,
    /// All that decides what the state means.
    pub outline: String,
}

impl Circuit {
    pub fn add(&mut self, operator: impl Operator + 'static, inputs: &[usize]) -> usize {
        let node = self.nodes.len();
        inputs.iter().enumerate().for_each(|(port, &input)| self.nodes[input].consumers.push((node, port)));
        self.nodes.push(Node { operator: Box::new(operator), consumers: Vec::new() });
        node
    }

    pub fn tree(&mut self) -> Tree {
        self.trees += 1;
        Tree(self.trees - 1)
    }

    pub fn outlet<'c>(&'c self, node: usize, work: &'c mut Work) -> Outlet<'c> {
        Outlet { circuit: self, node, work }
    }

    pub fn evaluate(&self, work: &mut Work) -> Outcome {
        self.nodes.iter().enumerate().try_for_each(|(at, node)| node.operator.evaluate(&mut self.outlet(at, work)))
    }
}

/// Where one node's output goes.
pub struct Outlet<'c> {
    circuit: &'c Circuit,
    node: usize,
    pub work: &'c mut Work,
}

impl Outlet<'_> {
    pub fn emit(&mut self, delta: &Delta) -> Outcome {
        interrupt::check()?;
        let nodes = &self.circuit.nodes;
        for &(node, port) in nodes[self.node].consumers.iter().filter(|_| delta.rows() > 0) {
            nodes[node].operator.take(port, delta, &mut self.circuit.outlet(node, self.work))?;
        }
        Ok(())
    }

    pub fn is_full(&self, bytes: usize) -> bool {
        bytes >= self.work.batch_bytes()
    }
}
