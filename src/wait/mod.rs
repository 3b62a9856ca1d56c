//! The drivers of the wait step for streams, sinks and I/O, and all waiting in async tasks.

#[cfg(feature = "async")]
mod bulkhead;
#[cfg(feature = "tokio")]
mod clock;
#[cfg(feature = "async")]
mod fair;
#[cfg(feature = "async")]
mod nap;
mod pacer;
#[cfg(feature = "async")]
mod sink;
#[cfg(feature = "async")]
mod stream;
#[cfg(feature = "async")]
mod timer;

#[cfg(feature = "tokio")]
pub use clock::TokioClock;
pub(crate) use pacer::Pacer;
#[cfg(feature = "async")]
pub use {
    fair::Fair,
    sink::{PacedSink, PacedSinkError},
    stream::{PacedStream, Rejected},
};
#[cfg(feature = "async")]
pub(crate) use {
    nap::{Nap, nap, unless},
    timer::timer,
};
