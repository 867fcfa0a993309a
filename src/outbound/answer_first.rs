//! A socket on which an early answer is always read.
//!
//! A server that refuses an upload often answers and closes while the body is still coming. The next write then fails,
//! and hyper would report that failure without looking for the answer that lies ready.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::rt::{Read, ReadBufCursor, Write};
use tokio::time::{Sleep, sleep};

/// The answer has come before the failure, so this only has to outlast one look at the sockets.
const WAIT_FOR_ANSWER: Duration = Duration::from_millis(200);

pub trait Socket: Read + Write + Send + Unpin {}

impl<T: Read + Write + Send + Unpin> Socket for T {}

/// Holds a failed write back, so that what the server has sent is read first.
pub struct AnswerFirst {
    socket: Box<dyn Socket>,
    failed_write: Option<(io::ErrorKind, Pin<Box<Sleep>>)>,
}

impl AnswerFirst {
    pub fn new(socket: Box<dyn Socket>) -> AnswerFirst {
        AnswerFirst { socket, failed_write: None }
    }

    fn write<T>(
        &mut self,
        context: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut dyn Socket>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let (kind, wait) = match &mut self.failed_write {
            Some(failed) => failed,
            none => match ready!(write(Pin::new(&mut *self.socket), context)) {
                Ok(written) => return Poll::Ready(Ok(written)),
                Err(error) => none.insert((error.kind(), Box::pin(sleep(WAIT_FOR_ANSWER)))),
            },
        };
        wait.as_mut().poll(context).map(|()| Err((*kind).into()))
    }
}

impl Read for AnswerFirst {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket).poll_read(context, buffer)
    }
}

impl Write for AnswerFirst {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write(context, |socket, context| socket.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(context, |socket, context| socket.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(context, |socket, context| socket.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.socket).poll_shutdown(context)
    }
}
