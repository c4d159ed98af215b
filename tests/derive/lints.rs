//! Generated code in a strict crate, whose names hide those of the standard library.

#![deny(missing_docs, unused, clippy::pedantic)]

/// Everything here is reachable from outside, so `missing_docs` applies.
pub mod strict {
    #![no_implicit_prelude]

    use ::pinjam::Pool;

    macro_rules! shadow {
        ($($name:ident)*) => {$(
            #[allow(dead_code, non_camel_case_types)]
            struct $name;
        )*};
    }
    shadow!(Result Option Box Some None Ok Err Send Sync Clone Default Future core std pinjam);

    /// A resource.
    pub type Buffer = ::std::vec::Vec<u8>;

    /// Uses every part of the generated code.
    #[derive(Pool)]
    #[pool(resource = Buffer, connect = Self::connect, permanent = hopeless)]
    #[pool(setup = fill, validate = check, reset = Buffer::clear)]
    #[pool(min_idle = 1, keepalive = never, budget(server = 100, instances = 2))]
    pub struct BufferConfig {
        #[pool(max_size, env = "STRICT_SIZE", default = 4, at_most = 8)]
        size: usize,
        #[pool(idle_timeout, default = "1m")]
        idle: ::std::time::Duration,
        #[pool(env = "STRICT_CAPACITY", default = "64")]
        capacity: usize,
        #[pool(env = "STRICT_BYTE")]
        byte: ::std::option::Option<u8>,
    }

    impl BufferConfig {
        async fn connect(&self) -> ::std::io::Result<Buffer> {
            ::tokio::task::yield_now().await;
            let mut buffer = Buffer::with_capacity(self.capacity);
            ::std::iter::Extend::extend(&mut buffer, self.byte);
            ::std::result::Result::Ok(buffer)
        }
    }

    fn hopeless(_: &::std::io::Error) -> bool {
        true
    }

    fn fill(buffer: &mut Buffer) {
        buffer.push(7);
    }

    async fn check(_: &[u8]) {
        ::tokio::task::yield_now().await;
    }

    /// Has a connector.
    #[derive(Pool)]
    #[pool(blocking, permanent = hopeless)]
    pub struct Relay {
        #[pool(connector, env = "STRICT_URL", default = "fake://relay")]
        server: crate::fake::Fake,
    }
}

#[test]
fn generated_code_needs_no_name_from_its_module() {
    let buffers = strict::BufferPool::from_env().unwrap();
    assert_eq!(*buffers.pinjam().unwrap(), [7]);
    assert!(strict::RelayPool::from_env().unwrap().pinjam().is_ok());
}
