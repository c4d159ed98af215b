//! Locks, atomics, clocks and thread identity all come from here, so that loom can replace them.

#[cfg(not(all(test, pinjam_loom)))]
mod real;
#[cfg(not(all(test, pinjam_loom)))]
pub(crate) use real::*;

#[cfg(all(test, pinjam_loom))]
mod modelled;
#[cfg(all(test, pinjam_loom))]
pub(crate) use modelled::*;
