//! What a scope asks a connector to set for one loan.

use std::fmt;
use std::sync::Arc;

/// The names and values that a [`Scope`](crate::Scope) gives to [`Lend::apply_session`](crate::Lend::apply_session).
///
/// Each name appears once. Clones share their contents, and `Debug` shows only the names, since a
/// value may be a secret.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct SessionValues(Option<Arc<Vec<(String, String)>>>);

impl SessionValues {
    /// The names and values, in the order in which each was last set.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> + Clone {
        let pairs = self.0.as_deref().map_or(&[][..], Vec::as_slice);
        pairs.iter().map(|(name, value)| (&**name, &**value))
    }

    /// The value of `name`, which is compared exactly.
    pub fn get(&self, name: &str) -> Option<&str> {
        let mut pairs = self.iter();
        pairs.find_map(|(each, value)| (each == name).then_some(value))
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn set(&mut self, name: String, value: String) {
        let pairs = Arc::make_mut(self.0.get_or_insert_default());
        pairs.retain(|(each, _)| *each != name);
        pairs.push((name, value));
    }
}

impl fmt::Debug for SessionValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.iter().map(|(name, _)| name);
        f.debug_list().entries(names).finish()
    }
}
