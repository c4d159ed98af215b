//! The machine's reply on its way to a waiter, who may leave at any time.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::Reply;
use crate::Lend;
use crate::runtime::sync::{Arc, Mutex};
use crate::state::Address;

struct Letter<C: Lend> {
    reply: Option<Reply<C>>,
    waker: Option<Waker>,
}

/// Whichever end lets go last gives an unread resource back to the pool, for the next waiter.
impl<C: Lend> Drop for Letter<C> {
    #[inline]
    fn drop(&mut self) {
        if let Some(Reply::Resource(entry)) = self.reply.take() {
            entry.give_back();
        }
    }
}

/// The machine's end.
pub(crate) struct Waiter<C: Lend>(Arc<Mutex<Letter<C>>>);

/// The caller's end: a future of the reply, and `None` once that has been read.
pub(crate) struct Inbox<C: Lend>(Option<Arc<Mutex<Letter<C>>>>);

impl<C: Lend> Address for Waiter<C> {
    type Inbox = Inbox<C>;

    fn pair() -> (Self, Inbox<C>) {
        Self::waking(None)
    }
}

impl<C: Lend> Waiter<C> {
    /// With a `waker`, the inbox needs no first poll.
    #[inline]
    pub(super) fn waking(waker: Option<Waker>) -> (Self, Inbox<C>) {
        let letter = Arc::new(Mutex::new(Letter { reply: None, waker }));
        (Self(Arc::clone(&letter)), Inbox(Some(letter)))
    }

    #[inline]
    pub(super) fn send(self, reply: Reply<C>) {
        let mut letter = self.0.lock();
        letter.reply = Some(reply);
        let waker = letter.waker.take();
        drop(letter);
        // Before the wake-up, so that the reader finds itself alone and needs no lock.
        drop(self);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl<C: Lend> Future for Inbox<C> {
    type Output = Reply<C>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Reply<C>> {
        let reply = match Arc::try_unwrap(self.0.take().expect("polled after its end")) {
            Ok(letter) => letter.into_inner().reply.take(),
            Err(shared) => {
                let mut letter = shared.lock();
                let _old_waker = letter.waker.replace(context.waker().clone());
                let reply = letter.reply.take();
                drop(letter);
                self.0 = reply.is_none().then_some(shared);
                reply
            }
        };
        reply.map_or(Poll::Pending, Poll::Ready)
    }
}
