//! A channel for one reply from the machine.
//!
//! It differs from other oneshot channels in one way: a resource that is sent but never received goes
//! back to the pool, for the next waiter. That is what makes an acquire safe to cancel.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::Reply;
use crate::Lend;
use crate::runtime::sync::{Arc, Mutex};
use crate::state::ReplySender;

struct Channel<C: Lend> {
    reply: Option<Reply<C>>,
    waker: Option<Waker>,
}

impl<C: Lend> Drop for Channel<C> {
    #[inline]
    fn drop(&mut self) {
        if let Some(Reply::Resource(entry)) = self.reply.take() {
            entry.give_back();
        }
    }
}

/// The machine's end.
pub(crate) struct Sender<C: Lend>(Arc<Mutex<Channel<C>>>);

/// The waiter's end, which is a future of the reply. It holds `None` once that has been read.
pub(crate) struct Receiver<C: Lend>(Option<Arc<Mutex<Channel<C>>>>);

impl<C: Lend> ReplySender for Sender<C> {
    type Receiver = Receiver<C>;

    fn channel() -> (Self, Receiver<C>) {
        Self::with_waker(None)
    }
}

impl<C: Lend> Sender<C> {
    /// Makes a channel. If it is given a `waker`, the receiver is woken even before its first poll.
    #[inline]
    pub(super) fn with_waker(waker: Option<Waker>) -> (Self, Receiver<C>) {
        let channel = Arc::new(Mutex::new(Channel { reply: None, waker }));
        (Self(Arc::clone(&channel)), Receiver(Some(channel)))
    }

    #[inline]
    pub(super) fn send(self, reply: Reply<C>) {
        let mut channel = self.0.lock();
        channel.reply = Some(reply);
        let waker = channel.waker.take();
        drop(channel);
        // Dropping this first makes the receiver the only owner, so it reads without locking.
        drop(self);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl<C: Lend> Future for Receiver<C> {
    type Output = Reply<C>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Reply<C>> {
        let reply = match Arc::try_unwrap(self.0.take().expect("polled after its end")) {
            Ok(channel) => channel.into_inner().reply.take(),
            Err(shared) => {
                let mut channel = shared.lock();
                let _old_waker = channel.waker.replace(context.waker().clone());
                let reply = channel.reply.take();
                drop(channel);
                self.0 = reply.is_none().then_some(shared);
                reply
            }
        };
        reply.map_or(Poll::Pending, Poll::Ready)
    }
}
