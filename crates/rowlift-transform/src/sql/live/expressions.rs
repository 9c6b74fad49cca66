//! The plan's expressions, compiled by the engine to run on deltas.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef, SortOptions};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, SortExpr};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::circuit::{Delta, Outcome, conformed};
use super::encoding::{Codec, Encoded};

/// The columns that expressions may name.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub state: &'a SessionState,
    pub schema: &'a DFSchema,
}

impl Scope<'_> {
    /// Of the deltas that have these columns.
    pub fn layout(&self) -> SchemaRef {
        let fields = self.schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    pub fn codec(&self) -> Outcome<Codec> {
        Codec::new(self.schema.fields().iter().map(|field| field.data_type().clone()))
    }

    pub fn compile<'e>(&self, expressions: impl IntoIterator<Item = &'e Expr>) -> Outcome<Expressions> {
        let (props, context) = (self.state.execution_props(), PhysicalPlanningContext::default());
        let list =
            expressions.into_iter().map(|expression| create_physical_expr(expression, self.schema, props, &context));
        Ok(self.compiled(list.collect::<Result<_, _>>()?))
    }

    pub fn compiled(&self, list: Vec<Arc<dyn PhysicalExpr>>) -> Expressions {
        Expressions { layout: self.layout(), list }
    }

    pub fn key<'e>(&self, expressions: impl IntoIterator<Item = &'e Expr>) -> Outcome<Key> {
        let expressions = self.compile(expressions)?;
        Ok(Key { codec: Codec::new(expressions.types()?)?, expressions })
    }

    pub fn order(&self, sorts: &[SortExpr]) -> Outcome<Key> {
        let expressions = self.compile(sorts.iter().map(|sort| &sort.expr))?;
        let options = sorts.iter().map(|sort| SortOptions::new(!sort.asc, sort.nulls_first));
        Ok(Key { codec: Codec::sorted(expressions.types()?.into_iter().zip(options))?, expressions })
    }
}

pub struct Expressions {
    layout: SchemaRef,
    list: Vec<Arc<dyn PhysicalExpr>>,
}

impl Expressions {
    pub fn types(&self) -> Outcome<Vec<DataType>> {
        Ok(self.list.iter().map(|expression| expression.data_type(&self.layout)).collect::<Result<_, _>>()?)
    }

    pub fn evaluate(&self, delta: &Delta) -> Outcome<Vec<ArrayRef>> {
        let batch = delta.batch(&self.layout)?;
        let values = self.list.iter().map(|expression| expression.evaluate(&batch)?.into_array(delta.rows()));
        Ok(values.collect::<Result<_, _>>()?)
    }

    /// The first of them as a condition, if there is one.
    pub fn mask(&self, delta: &Delta) -> Outcome<Option<BooleanArray>> {
        let Some(truths) = self.evaluate(delta)?.into_iter().next() else { return Ok(None) };
        Ok(Some(conformed(&truths, &DataType::Boolean)?.as_boolean().clone()))
    }

    pub fn passing(&self, delta: Delta) -> Outcome<Delta> {
        self.mask(&delta)?.map(|mask| delta.filtered(&mask)).unwrap_or(Ok(delta))
    }
}

/// Expressions that rows are grouped or ordered by.
pub struct Key {
    pub expressions: Expressions,
    pub codec: Codec,
}

/// -0.0 equals 0.0, so it must have the same bytes.
pub fn without_negative_zeros(array: ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Float64 => Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(|x| x + 0.0)),
        DataType::Float32 => Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(|x| x + 0.0)),
        _ => array,
    }
}

impl Key {
    pub fn columns(&self, delta: &Delta) -> Outcome<Vec<ArrayRef>> {
        Ok(self.expressions.evaluate(delta)?.into_iter().map(without_negative_zeros).collect())
    }

    pub fn encode(&self, delta: &Delta) -> Outcome<Encoded> {
        self.codec.encode(&self.columns(delta)?)
    }
}
