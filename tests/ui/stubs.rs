// What the cases share, by `include!`: connectors that stand for the real ones.

use pinjam::prelude::*;

pub struct Conn;

pub struct Transaction<'a>(pub &'a mut Conn);

impl Conn {
    pub fn query(&self) {}

    pub fn transaction(&mut self) -> Transaction<'_> {
        Transaction(self)
    }
}

impl Transaction<'_> {
    pub fn commit(self) {}
}

pub fn open<C>(_: &C) -> std::io::Result<Conn> {
    Ok(Conn)
}

pub fn clean(_: &mut Conn) {}

macro_rules! connector {
    ($name:ident: $kind:path, $($async:ident)? { $($consts:item)* }) => {
        #[derive(Default)]
        pub struct $name;

        impl pinjam::Lend for $name {
            type Resource = Conn;
            type Error = std::io::Error;
            $($consts)*

            fn on_return(&self, _: &mut Conn) -> pinjam::Returned {
                pinjam::Returned::Clean
            }
        }

        impl $kind for $name {
            $($async)? fn connect(&self) -> std::io::Result<Conn> {
                open(self)
            }
        }
    };
}

connector!(Postgres: pinjam::Connector, async {});
connector!(Sqlite: pinjam::blocking::Connector, {});
connector!(Bridge: pinjam::Connector, async {
    const BRINGS_RESET: bool = false;
});
connector!(Mongo: pinjam::Connector, async {
    const EXTRA_CONNECTIONS: usize = 2;
    const REFUSES: &'static [(pinjam::PoolOption, &'static str)] = &[
        (pinjam::PoolOption::MaxLifetime, "its driver has no such limit"),
        (pinjam::PoolOption::ReadOnly, "use a read-only user"),
        (pinjam::PoolOption::Setup, "its driver opens the connections"),
    ];
});
