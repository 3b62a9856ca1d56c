//! The async I/O traits of futures and of tokio.

use core::pin::Pin;
use core::task::{Context, Poll};
use std::io;

use super::Paced;
use crate::limit::{Limit, Settle};
use crate::wait::Pacer;

// The limit is never pinned.
impl<T: Unpin, L> Unpin for Paced<T, L> {}

impl<T: Unpin, L: Limit> Paced<T, L> {
    fn poll_read_by(
        &mut self,
        cx: &mut Context<'_>,
        most: usize,
        read: impl FnOnce(Pin<&mut T>, &mut Context<'_>, &mut [u8]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<&[u8]>> {
        let (Self { inner, limit, inflow, .. }, waker) = (self, cx.waker());
        let pay =
            |pacer: &mut Pacer, n| pacer.poll_acquire(limit, n, &mut Context::from_waker(waker));
        inflow.read(limit, most, |to| read(Pin::new(inner), cx, to), pay)
    }
}

impl<T: Unpin, L: Settle> Paced<T, L> {
    fn poll_write_by(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
        write: impl FnOnce(Pin<&mut T>, &mut Context<'_>, &[u8]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let (Self { inner, limit, outflow, .. }, waker) = (self, cx.waker());
        let pay =
            |pacer: &mut Pacer, n| pacer.poll_acquire(limit, n, &mut Context::from_waker(waker));
        outflow.write(limit, bytes, |piece| write(Pin::new(inner), cx, piece), pay)
    }
}

impl<T: futures_io::AsyncRead + Unpin, L: Limit> futures_io::AsyncRead for Paced<T, L> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_read_by(cx, into.len(), T::poll_read).map_ok(|bytes| {
            into[..bytes.len()].copy_from_slice(bytes);
            bytes.len()
        })
    }
}

#[cfg(feature = "tokio")]
impl<T: tokio::io::AsyncRead + Unpin, L: Limit> tokio::io::AsyncRead for Paced<T, L> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let bytes = self.get_mut().poll_read_by(cx, into.remaining(), |inner, cx, to| {
            let mut to = tokio::io::ReadBuf::new(to);
            inner.poll_read(cx, &mut to).map_ok(|()| to.filled().len())
        });
        bytes.map_ok(|bytes| into.put_slice(bytes))
    }
}

/// The two traits for writing differ only in the name of the call that closes.
macro_rules! async_write {
    ($trait:path, $close:ident) => {
        impl<T: $trait + Unpin, L: Settle> $trait for Paced<T, L> {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().poll_write_by(cx, bytes, T::poll_write)
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                Pin::new(&mut self.get_mut().inner).poll_flush(cx)
            }

            fn $close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                Pin::new(&mut self.get_mut().inner).$close(cx)
            }
        }
    };
}

async_write!(futures_io::AsyncWrite, poll_close);
#[cfg(feature = "tokio")]
async_write!(tokio::io::AsyncWrite, poll_shutdown);
