//! loom models of the real engine.
