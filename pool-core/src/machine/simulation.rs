//! A seeded simulation of the machine.
