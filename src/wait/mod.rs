//! Waiting in tokio tasks.

mod attempt;
mod bulkhead;
mod clock;
mod fair;
mod sink;
mod stream;

pub(crate) use attempt::doze;
pub use clock::TokioClock;
pub use fair::Fair;
pub use sink::{PacedSink, PacedSinkError};
pub use stream::{PacedStream, Rejected};
