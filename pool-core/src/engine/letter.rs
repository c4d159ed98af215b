//! The machine's reply on its way to a waiter, who may leave at any time.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::Reply;
use crate::Lend;
use crate::machine::Address;
use crate::sync::{Receiver, Sender, channel};

/// A reply that nobody reads gives its resource back to the pool, for the next waiter.
struct Letter<C: Lend>(Option<Reply<C>>);

impl<C: Lend> Drop for Letter<C> {
    #[inline]
    fn drop(&mut self) {
        if let Some(Reply::Resource(entry)) = self.0.take() {
            entry.give_back();
        }
    }
}

pub(crate) struct Waiter<C: Lend>(Sender<Letter<C>>);

pub(crate) struct Inbox<C: Lend>(Receiver<Letter<C>>);

impl<C: Lend> Address for Waiter<C> {
    type Inbox = Inbox<C>;

    #[inline]
    fn pair() -> (Self, Inbox<C>) {
        let (sender, receiver) = channel();
        (Self(sender), Inbox(receiver))
    }
}

impl<C: Lend> Waiter<C> {
    #[inline]
    pub(super) fn send(self, reply: Reply<C>) {
        drop(self.0.send(Letter(Some(reply))));
    }
}

impl<C: Lend> Future for Inbox<C> {
    type Output = Reply<C>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Reply<C>> {
        Pin::new(&mut self.0).poll(context).map(|letter| {
            let reply = letter.ok().and_then(|mut letter| letter.0.take());
            reply.expect("the machine replies to all who stay")
        })
    }
}
