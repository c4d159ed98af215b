//! Certificates for TLS tests, made by `openssl` as an administrator would make them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Scratch, run};

/// A certificate and its private key, as PEM files.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate's file.
    pub certificate: PathBuf,
    /// The key's file.
    pub key: PathBuf,
}

/// A certificate authority. Its files, and those that it issues, last as long as it does.
#[derive(Debug)]
pub struct Authority {
    root: Identity,
    dir: Scratch,
}

impl Authority {
    /// An authority that nobody trusts yet, with this common name.
    pub fn new(name: &str) -> Self {
        let dir = Scratch::new();
        dir.write("openssl.cnf", "[req]\ndistinguished_name = dn\n[dn]\n");
        let (mut command, root) = request(&dir, name, &["basicConstraints=critical,CA:TRUE"]);
        run(&mut command);
        Self { root, dir }
    }

    /// Its own, self-signed certificate.
    pub fn root(&self) -> &Identity {
        &self.root
    }

    /// Issues a certificate for `localhost`, and not for `127.0.0.1`.
    pub fn server(&self) -> Identity {
        self.issue("localhost", &["subjectAltName=DNS:localhost"])
    }

    /// Issues a certificate for a database user.
    pub fn client(&self, user: &str) -> Identity {
        self.issue(user, &["extendedKeyUsage=clientAuth"])
    }

    /// Issues a certificate with a common name, and extensions in OpenSSL's notation.
    pub fn issue(&self, name: &str, extensions: &[&str]) -> Identity {
        let (mut command, identity) = request(&self.dir, name, extensions);
        command.arg("-CA").arg(&self.root.certificate);
        run(command.arg("-CAkey").arg(&self.root.key));
        identity
    }
}

impl Identity {
    /// Copies the files to where a server that runs as `dir`'s owner can read them.
    pub fn copy_to(&self, dir: &Scratch, name: &str) -> Self {
        let copy = |from: &PathBuf, extension: &str| {
            let contents = std::fs::read(from).expect("the authority is alive");
            dir.write(&format!("{name}.{extension}"), contents)
        };
        Self {
            certificate: copy(&self.certificate, "crt"),
            key: copy(&self.key, "key"),
        }
    }
}

fn request(dir: &Scratch, name: &str, extensions: &[&str]) -> (Command, Identity) {
    static SERIAL: AtomicUsize = AtomicUsize::new(1);
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    let identity = Identity {
        certificate: dir.write(&format!("{serial}.crt"), ""),
        key: dir.write(&format!("{serial}.key"), ""),
    };
    let mut command = dir.command("openssl");
    command
        .args("req -x509 -config openssl.cnf -days 30 -nodes".split(' '))
        .args("-newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' '))
        .args(["-subj", &format!("/CN={name}")])
        .args(extensions.iter().flat_map(|text| ["-addext", text]))
        .arg("-out")
        .arg(&identity.certificate)
        .arg("-keyout")
        .arg(&identity.key);
    (command, identity)
}
