//! loom in place of the real primitives.
