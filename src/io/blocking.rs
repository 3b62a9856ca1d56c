//! The traits of `std::io`. They block the thread while they wait for permits.

use core::task::Poll;
use std::io::{self, Read, Write};

use super::Paced;
use crate::limit::{Limit, Settle};
use crate::wait::Pacer;

impl<T: Read, L: Limit> Read for Paced<T, L> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Self { inner, limit, inflow, .. } = self;
        let pay = |pacer: &mut Pacer, n| pacer.acquire_blocking(limit, n).into();
        let bytes = finished(inflow.read(limit, into.len(), |to| inner.read(to).into(), pay))?;
        into[..bytes.len()].copy_from_slice(bytes);
        Ok(bytes.len())
    }
}

impl<T: Write, L: Settle> Write for Paced<T, L> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self { inner, limit, outflow, .. } = self;
        let pay = |pacer: &mut Pacer, n| pacer.acquire_blocking(limit, n).into();
        finished(outflow.write(limit, bytes, |piece| inner.write(piece).into(), pay))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

fn finished<T>(outcome: Poll<T>) -> T {
    let Poll::Ready(outcome) = outcome else { unreachable!("a blocking call is never pending") };
    outcome
}
