//! Times contenders against one another in interleaved rounds, and publishes the medians.

mod chart;
mod hop;
mod measure;
mod page;
mod table;
mod workers;

pub use chart::draw_chart;
pub use measure::{Contender, Run};
pub use table::{Load, Table, is_writing};
pub use workers::{on_tasks, on_threads, runtime};
