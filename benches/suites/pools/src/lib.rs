//! Pools of a resource that costs nothing, and the loads to put on them.

pub mod baselines;
pub mod loads;
pub mod ours;
pub mod overload;
pub mod peers;

use std::ops::DerefMut;

/// A pool that tasks can borrow from.
pub trait ForTasks: Clone + Send + Sync + 'static {
    fn acquire(&self) -> impl Future<Output = impl DerefMut<Target = u64> + Send> + Send;
}

/// A pool that threads can borrow from.
pub trait ForThreads: Sync {
    fn borrow(&self) -> impl DerefMut<Target = u64> + Send;
}

/// The contenders for a load of tasks: ours, then each peer, in both of its orders of reuse.
#[macro_export]
macro_rules! against_task_peers {
    ($load:expr, $manager:expr, $size:expr, $($name:literal => $ours:expr),+) => {{
        use $crate::peers::{Order::*, *};
        vec![
            $($load.on($name, || $ours),)+
            $load.on("asyncband", || asyncband($manager, $size, Fifo)),
            $load.on("asyncband", || asyncband($manager, $size, Lifo)),
            $load.on("deadpool", || deadpool($manager, $size, Fifo)),
            $load.on("deadpool", || deadpool($manager, $size, Lifo)),
            $load.on("bb8", || bb8($manager, $size, Fifo)),
            $load.on("bb8", || bb8($manager, $size, Lifo)),
            $load.on("mobc", || mobc($manager, $size)),
        ]
    }};
}

/// The contenders for a load of threads: ours, then the peers that need no runtime.
#[macro_export]
macro_rules! against_thread_peers {
    ($load:expr, $manager:expr, $size:expr, $($name:literal => $ours:expr),+) => {{
        use $crate::peers::{Order::*, *};
        vec![
            $($load.on($name, || $ours),)+
            $load.on("asyncband", || asyncband($manager, $size, Fifo)),
            $load.on("asyncband", || asyncband($manager, $size, Lifo)),
            $load.on("r2d2", || r2d2($manager, $size)),
        ]
    }};
}
