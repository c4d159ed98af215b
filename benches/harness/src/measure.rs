//! Calibration, interleaving and medians.

use std::time::Duration;

use crate::hop::hop;

const ROUNDS: usize = 9;
const ROUND_TIME: Duration = Duration::from_millis(80);

/// One timed run of a load.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// How many operations it made.
    pub operations: u64,
    /// How long they took together.
    pub elapsed: Duration,
    /// The longest single wait, where the load measures it.
    pub worst_wait: Option<Duration>,
}

impl Run {
    fn nanos_each(&self) -> f64 {
        self.elapsed.as_nanos() as f64 / self.operations as f64
    }
}

/// One way of doing a load's work.
pub struct Contender<'a> {
    pub(crate) name: String,
    run: Box<dyn FnMut(u64) -> Run + 'a>,
}

impl<'a> Contender<'a> {
    /// `run` makes about as many operations as it is told. A name that starts with `pinjam` is ours.
    pub fn new(name: &str, run: impl FnMut(u64) -> Run + 'a) -> Self {
        Self {
            name: name.to_owned(),
            run: Box::new(run),
        }
    }

    /// Warms up, and finds how many operations fill a round.
    fn calibrate(&mut self, least: u64) -> u64 {
        let mut operations = least;
        loop {
            let run = (self.run)(operations);
            if run.elapsed >= ROUND_TIME / 4 {
                let again = (self.run)(operations);
                let each = run.nanos_each().min(again.nanos_each());
                return least.max((ROUND_TIME.as_nanos() as f64 / each) as u64);
            }
            operations = run.operations * 4;
        }
    }
}

/// A median in nanoseconds, and half the distance between the quartiles as a share of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Figure {
    pub median: f64,
    pub spread: f64,
}

impl Figure {
    fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let quartile = |which: usize| values.get(values.len() * which / 4).copied();
        let median = quartile(2)?;
        let spread = (quartile(3)? - quartile(1)?) / 2.0 / median;
        Some(Self { median, spread })
    }
}

/// Each contender's time for an operation, and its worst wait if measured; and the median hop.
pub(crate) fn measure(
    contenders: &mut [Contender<'_>],
    least: u64,
) -> (Vec<[Option<Figure>; 2]>, f64) {
    let sizes: Vec<u64> = (contenders.iter_mut())
        .map(|contender| contender.calibrate(least))
        .collect();
    let mut runs = vec![Vec::new(); contenders.len()];
    let mut hops = Vec::new();
    for round in 0..ROUNDS {
        hops.push(hop());
        // Each round starts with another contender, so that none always follows the same one.
        for turn in 0..contenders.len() {
            let index = (round + turn) % contenders.len();
            runs[index].push((contenders[index].run)(sizes[index]));
        }
    }
    let figures = |runs: &Vec<Run>| {
        let waits = runs.iter().filter_map(|run| run.worst_wait);
        [
            Figure::of(runs.iter().map(Run::nanos_each).collect()),
            Figure::of(waits.map(|wait| wait.as_nanos() as f64).collect()),
        ]
    };
    let hop = Figure::of(hops).expect("there are rounds").median;
    (runs.iter().map(figures).collect(), hop)
}
