//! The engine's settings.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;

use super::SqlOptions;
use super::exact::{self, CheckedArithmetic, Microseconds};
use super::familiar::Familiar;
use super::memory::Budget;

pub fn state(options: &SqlOptions) -> Result<SessionState> {
    let mut config = SessionConfig::new().with_target_partitions(options.jobs);
    let settings = config.options_mut();
    settings.sql_parser.collect_spans = true;
    // `price * 1.1` is then as exact as the price.
    settings.sql_parser.parse_float_as_decimal = true;
    settings.sql_parser.map_string_types_to_utf8view = false;
    settings.execution.time_zone = Some("UTC".into());
    settings.execution.sort_spill_reservation_bytes = (options.memory / options.jobs / 16).min(10 << 20);
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(Budget::new(options.memory)))
        .with_max_temp_directory_size(u64::MAX);
    let mut state = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_runtime_env(runtime.build_arc()?)
        .with_type_planner(Arc::new(Microseconds))
        .with_analyzer_rule(Arc::new(CheckedArithmetic))
        .build();
    datafusion_functions_json::register_all(&mut state)?;
    state.register_expr_planner(Arc::new(Familiar))?;
    state.register_function_rewrite(Arc::new(Familiar))?;
    state.register_function_rewrite(Arc::new(Microseconds))?;
    let mut functions = exact::aggregate_helpers().into_iter().chain(super::analysis::functions(options.jobs));
    functions.try_for_each(|function| state.register_udf(function).map(drop))?;
    state.mark_start_execution();
    // Few targets hold nanoseconds.
    let start = &mut state.execution_props_mut().query_execution_start_time;
    *start = start.map(|time| time - std::time::Duration::from_nanos(u64::from(time.timestamp_subsec_nanos() % 1000)));
    Ok(state)
}
