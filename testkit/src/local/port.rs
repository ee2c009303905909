use std::fs::File;
use std::net::{Ipv4Addr, TcpStream};

use anyhow::{Result, bail};

use crate::tools;

/// A loopback port that no other test takes while this lives, even when nothing listens on it.
pub struct Port {
    number: u16,
    _reservation: File,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        for _ in 0..1000 {
            // Below the range from which the kernel picks ports for outgoing connections.
            let number = fastrand::u16(21000..25000);
            let file = tools::lock_file(&format!("port-{number}"))?;
            if file.try_lock().is_ok() && is_free(number) {
                return Ok(Self {
                    number,
                    _reservation: file,
                });
            }
        }
        bail!("no free port between 21000 and 25000")
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}

/// Dials, because a trial listener could linger in a child that another thread is just forking.
fn is_free(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err()
}
