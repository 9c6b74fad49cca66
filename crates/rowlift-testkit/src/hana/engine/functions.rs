//! The functions that translated statements call inside SQLite.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bigdecimal::BigDecimal;
use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags, WindowAggregate};
use rusqlite::types::ValueRef;

use super::operations::{self, exact};
use super::{Instance, Presence};
use crate::hana::catalog::Counter;
use crate::hana::error::{Error, Result};
use crate::hana::value::{Decimal, Kind, Type, Value};

/// SQLite's instructions between two looks at whether a statement must stop.
const STOP_CHECK_INTERVAL: i32 = 100_000;

pub fn register(
    connection: &mut Connection,
    instance: &Arc<Instance>,
    presence: &Arc<Presence>,
) -> rusqlite::Result<()> {
    let (pure, volatile) =
        (FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC, FunctionFlags::SQLITE_UTF8);
    connection.create_scalar_function("hana_apply", -1, pure, |call| apply(call))?;
    connection.create_scalar_function("hana_hash", -1, pure, |call| Ok(hash(call)))?;
    connection.create_scalar_function("hana_double", 1, pure, |call| Ok(f64::from_bits(call.get::<i64>(0)? as u64)))?;
    connection.create_scalar_function("hana_fail", 2, volatile, |call| -> rusqlite::Result<i64> {
        Err(Error { code: call.get(0)?, text: untyped(call, 1).shown() }.into())
    })?;
    connection.create_window_function("hana_sum", 1, pure, Total::Sum)?;
    connection.create_window_function("hana_avg", 1, pure, Total::Average)?;

    let instance = instance.clone();
    connection.create_scalar_function("hana_count", -1, volatile, move |call| count(call, &instance))?;
    let id = presence.id;
    connection.create_scalar_function("hana_connection", 0, volatile, move |_| Ok(id))?;
    let session = presence.clone();
    connection.create_scalar_function("hana_now", 1, volatile, move |call| {
        let now = Value::Temporal(Kind::Timestamp, session.state.lock().statement_time);
        Ok(now.convert(Type::unpack(call.get(0)?))?)
    })?;
    let session = presence.clone();
    connection
        .create_scalar_function("hana_writer", 0, volatile, move |_| Ok(session.state.lock().update_transaction))?;
    let session = presence.clone();
    connection.create_scalar_function("hana_variable", 1, volatile, move |call| {
        Ok(session.state.lock().variables.get(&untyped(call, 0).shown()).map(|value| Value::text(value)))
    })?;
    let session = presence.clone();
    connection.progress_handler(STOP_CHECK_INTERVAL, Some(move || session.must_stop()))
}

fn untyped<'a>(call: &'a Context<'_>, index: usize) -> Value<'a> {
    Value::stored(call.get_raw(index), Kind::Unknown.into())
}

/// An integer, a decimal or a double: their stored forms tell them apart.
fn number<'a>(call: &'a Context<'_>, index: usize) -> Value<'a> {
    Value::stored(call.get_raw(index), Kind::Decimal.into())
}

/// The arguments are the operation, the result's type, and then a type and a value for each operand.
fn apply(call: &Context<'_>) -> rusqlite::Result<Value<'static>> {
    let operand = |index| Ok(Value::stored(call.get_raw(index + 1), Type::unpack(call.get(index)?)));
    let operands = (2..call.len()).step_by(2).map(operand).collect::<rusqlite::Result<Vec<_>>>()?;
    Ok(operations::apply(call.get_raw(0).as_str()?, Type::unpack(call.get(1)?), &operands)?.into_owned())
}

fn hash(call: &Context<'_>) -> i64 {
    let mut hasher = DefaultHasher::new();
    (0..call.len()).for_each(|index| untyped(call, index).into_text().hash(&mut hasher));
    (hasher.finish() >> 1) as i64
}

fn count(call: &Context<'_>, instance: &Instance) -> rusqlite::Result<Value<'static>> {
    let counter = Counter { oid: call.get(0)?, start: call.get(1)?, step: call.get(2)? };
    if call.len() == 3 {
        return Ok(Value::Integer(instance.counters.lock().next(counter)?));
    }
    let given = number(call, 3);
    if !given.is_null() {
        instance.counters.lock().pass(counter, given.integer()?)?;
    }
    Ok(given.into_owned())
}

enum Total {
    Sum,
    Average,
}

#[derive(Default)]
struct Sums {
    count: i64,
    integers: i128,
    decimals: Option<BigDecimal>,
    doubles: Option<f64>,
}

impl Sums {
    fn add(&mut self, stored: ValueRef<'_>, sign: i64) {
        match stored {
            ValueRef::Integer(integer) => self.integers += i128::from(integer) * i128::from(sign),
            ValueRef::Real(real) => *self.doubles.get_or_insert(0.0) += real * sign as f64,
            ValueRef::Text(key) => *self.decimals.get_or_insert_default() += Decimal::from_key(key).to_big() * sign,
            ValueRef::Null | ValueRef::Blob(_) => return,
        }
        self.count += sign;
    }
}

impl Total {
    fn of(&self, sums: Option<&Sums>) -> Result<Value<'static>> {
        let Some(sums) = sums.filter(|sums| sums.count > 0) else { return Ok(Value::Null) };
        match (self, sums.doubles, &sums.decimals) {
            (Total::Sum, Some(sum), _) => Value::Double(sum).convert(Kind::Double.into()),
            (Total::Sum, _, Some(sum)) => exact(sum),
            (Total::Sum, ..) => Value::Decimal(Decimal::whole(sums.integers)).convert(Kind::BigInt.into()),
            (Total::Average, Some(sum), _) => Value::Double(sum / sums.count as f64).convert(Kind::Double.into()),
            (Total::Average, _, sum) => {
                exact(&(sum.clone().unwrap_or(sums.integers.into()) / BigDecimal::from(sums.count)))
            }
        }
    }
}

impl Aggregate<Sums, Value<'static>> for Total {
    fn init(&self, _: &mut Context<'_>) -> rusqlite::Result<Sums> {
        Ok(Sums::default())
    }

    fn step(&self, call: &mut Context<'_>, sums: &mut Sums) -> rusqlite::Result<()> {
        sums.add(call.get_raw(0), 1);
        Ok(())
    }

    fn finalize(&self, _: &mut Context<'_>, sums: Option<Sums>) -> rusqlite::Result<Value<'static>> {
        Ok(self.of(sums.as_ref())?)
    }
}

impl WindowAggregate<Sums, Value<'static>> for Total {
    fn value(&self, sums: Option<&mut Sums>) -> rusqlite::Result<Value<'static>> {
        Ok(self.of(sums.as_deref())?)
    }

    fn inverse(&self, call: &mut Context<'_>, sums: &mut Sums) -> rusqlite::Result<()> {
        sums.add(call.get_raw(0), -1);
        Ok(())
    }
}
