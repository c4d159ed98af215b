//! Pools a resource of our own, for threads and with no runtime: sessions with a small server that
//! keeps a running total for each.
//!
//!     cargo run --example custom

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use pinjam::prelude::*;

#[derive(Pool)]
#[pool(blocking, max_size = 2, acquire_timeout = "5s")]
#[pool(resource = Tally, connect = Self::open, reset = Tally::clear)]
struct TallyConfig {
    server: SocketAddr,
}

impl TallyConfig {
    fn open(&self) -> io::Result<Tally> {
        let socket = TcpStream::connect(self.server)?;
        socket.set_nodelay(true)?;
        Ok(Tally(BufReader::new(socket)))
    }
}

struct Tally(BufReader<TcpStream>);

impl Tally {
    fn add(&mut self, amount: i64) -> io::Result<i64> {
        writeln!(self.0.get_mut(), "{amount}")?;
        let mut reply = String::new();
        self.0.read_line(&mut reply)?;
        reply.trim().parse().map_err(io::Error::other)
    }

    /// This runs in the loan's drop, so it sends its command and waits for no reply.
    fn clear(&mut self) -> io::Result<()> {
        writeln!(self.0.get_mut(), "clear")
    }
}

fn main() -> anyhow::Result<()> {
    let pool = TallyPool::new(TallyConfig {
        server: start_server()?,
    })?;

    let jobs: Vec<_> = (1..=6)
        .map(|job| {
            let pool = pool.clone();
            thread::spawn(move || -> anyhow::Result<()> {
                let mut tally = pool.pinjam()?;
                tally.add(job)?;
                let total = tally.add(job)?;
                println!(
                    "{job} + {job} = {total}, in session {}",
                    pinjam::Loan::id(&tally)
                );
                Ok(())
            })
        })
        .collect();
    for job in jobs {
        job.join().expect("a job panicked")?;
    }

    let stats = pool.stats();
    println!("{} loans, {} opened", stats.served, stats.created);
    Ok(())
}

fn start_server() -> io::Result<SocketAddr> {
    fn serve(mut socket: &TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut total = 0;
        for line in BufReader::new(socket).lines() {
            match line?.parse::<i64>() {
                Ok(amount) => {
                    total += amount;
                    writeln!(socket, "{total}")?;
                }
                Err(_) => total = 0,
            }
        }
        Ok(())
    }

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            thread::spawn(move || serve(&socket));
        }
    });
    address
}
