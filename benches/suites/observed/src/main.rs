//! The pool with `tracing` and `metrics` on, against peers made to record the same figures.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Instant;

use bench_pools::loads::{Tasks, Use};
use bench_pools::peers::{self, BARE, Order};
use bench_pools::{ForTasks, ours};
use harness::{Load, Table};
use metrics::{Gauge, Histogram, gauge, histogram};
use metrics_exporter_prometheus::PrometheusBuilder;

struct Instruments {
    pending: Gauge,
    idle: Gauge,
    used: Gauge,
    wait_time: Histogram,
    use_time: Histogram,
}

#[derive(Clone)]
struct Measured<P>(P, Arc<Instruments>);

fn measured<P>(pool: P) -> Measured<P> {
    let instruments = Instruments {
        pending: gauge!("pending"),
        idle: gauge!("idle"),
        used: gauge!("used"),
        wait_time: histogram!("wait_time"),
        use_time: histogram!("use_time"),
    };
    Measured(pool, Arc::new(instruments))
}

struct MeasuredLoan<'a, L>(L, &'a Instruments, Instant);

impl<P: ForTasks> ForTasks for Measured<P> {
    async fn acquire(&self) -> impl DerefMut<Target = u64> + Send {
        let (instruments, asked) = (&*self.1, Instant::now());
        instruments.pending.increment(1);
        let loan = self.0.acquire().await;
        let served = Instant::now();
        instruments.pending.decrement(1);
        instruments.idle.decrement(1);
        instruments.used.increment(1);
        instruments.wait_time.record(served - asked);
        MeasuredLoan(loan, instruments, served)
    }
}

impl<L> Drop for MeasuredLoan<'_, L> {
    fn drop(&mut self) {
        self.1.used.decrement(1);
        self.1.idle.increment(1);
        self.1.use_time.record(self.2.elapsed());
    }
}

impl<L: Deref<Target = u64>> Deref for MeasuredLoan<'_, L> {
    type Target = u64;

    fn deref(&self) -> &u64 {
        &self.0
    }
}

impl<L: DerefMut<Target = u64>> DerefMut for MeasuredLoan<'_, L> {
    fn deref_mut(&mut self) -> &mut u64 {
        &mut self.0
    }
}

fn main() {
    tracing_subscriber::fmt().with_writer(std::io::sink).init();
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    let (runtime, mut table) = (&harness::runtime(), Table::new("observed"));
    for (name, tasks, usage, size) in [
        ("1 task, size 10", 1, Use::Briefly, 10),
        ("8 tasks, size 16", 8, Use::Briefly, 16),
        ("64 tasks, size 8, yielding", 64, Use::Yielding, 8),
    ] {
        let load = Tasks {
            runtime,
            tasks,
            usage,
        };
        table.compare(Load::new(name).at_least(tasks * 10), || {
            let mut contenders = vec![load.on("pinjam", || ours::bare(size))];
            for order in [Order::Fifo, Order::Lifo] {
                contenders.push(load.on("asyncband", || {
                    measured(peers::asyncband(BARE, size, order))
                }));
                contenders
                    .push(load.on("deadpool", || measured(peers::deadpool(BARE, size, order))));
            }
            contenders
        });
        recorder.run_upkeep();
    }
    table.finish();
}
