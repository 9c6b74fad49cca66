//! Parquet and Arrow IPC, the formats that state their own types.

mod arrow_types;
mod contain;
mod flat;
mod group;
mod int96;
mod lengths;
mod nested;
mod read;
mod thrift;
mod write_arrow;
mod write_parquet;

pub use arrow_types::{DECIMAL256_DIGITS, arrow_file_batch, into_storage, schema_of, stored_column, type_of};
pub use nested::to_json;
pub use read::ColumnarSource;
pub use write_arrow::ArrowEncoder;
pub use write_parquet::ParquetEncoder;

use parquet::errors::ParquetError;
use rowlift_core::Error;

fn parquet_error(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => match cause.downcast::<std::io::Error>() {
            Ok(cause) => Error::from(*cause),
            Err(cause) => Error::new(cause.to_string()),
        },
        other => Error::new(other.to_string()),
    }
}
