// SPDX-License-Identifier: GPL-2.0

//! What LNet is told about a message that failed.

/// The Linux error numbers that the protocol uses, negated.
pub mod errno {
    /// I/O error.
    pub const EIO: i32 = -5;
    /// Out of memory.
    pub const ENOMEM: i32 = -12;
    /// Device or resource busy.
    pub const EBUSY: i32 = -16;
    /// File exists.
    pub const EEXIST: i32 = -17;
    /// Cross-device link.
    pub const EXDEV: i32 = -18;
    /// No such device.
    pub const ENODEV: i32 = -19;
    /// No data available.
    pub const ENODATA: i32 = -61;
    /// Message too long.
    pub const EMSGSIZE: i32 = -90;
    /// Operation not supported.
    pub const EOPNOTSUPP: i32 = -95;
    /// Address family not supported.
    pub const EAFNOSUPPORT: i32 = -97;
    /// Address already in use.
    pub const EADDRINUSE: i32 = -98;
    /// Cannot assign requested address.
    pub const EADDRNOTAVAIL: i32 = -99;
    /// Network is down.
    pub const ENETDOWN: i32 = -100;
    /// Software caused connection abort.
    pub const ECONNABORTED: i32 = -103;
    /// No buffer space available.
    pub const ENOBUFS: i32 = -105;
    /// Connection timed out.
    pub const ETIMEDOUT: i32 = -110;
    /// Connection refused.
    pub const ECONNREFUSED: i32 = -111;
    /// No route to host.
    pub const EHOSTUNREACH: i32 = -113;
    /// State not recoverable.
    pub const ENOTRECOVERABLE: i32 = -131;
}

/// LNet's health statuses, which say whom it blames and whether it sends the message again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// Blames this NI; may resend.
    LocalDropped = 2,
    /// Blames this NI.
    LocalError = 5,
    /// Blames this NI; may resend.
    LocalTimeout = 6,
    /// Blames the peer.
    RemoteError = 7,
    /// Blames the peer; may resend.
    RemoteDropped = 8,
    /// Blames the peer.
    RemoteTimeout = 9,
    /// Blames both.
    NetworkTimeout = 10,
}

/// The end of a message that did not get through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// A negative errno.
    pub errno: i32,
    /// The health status.
    pub health: Health,
}

/// How far a message had come when its connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Nothing was posted, or only an offer that the peer had accepted.
    Queued,
    /// A send was posted and did not complete.
    Posted,
    /// The peer had a PUT_REQ and had not answered it.
    Offered,
    /// The peer had a sink to write and had not said that it was done.
    Exposed,
}

/// Why a connection ended, as far as its messages are concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// An administrator closed the connection.
    Nobody,
    /// This node or its link failed.
    Local,
    /// The peer or the fabric failed, or the peer closed the connection.
    Remote,
    /// Something waited for too long.
    Timeout,
}

impl Failure {
    /// A failure with `errno`, or with `EIO` if `errno` is not a valid negative errno.
    pub fn new(errno: i32, health: Health) -> Self {
        let valid = (-4095..0).contains(&errno);
        Self {
            errno: if valid { errno } else { errno::EIO },
            health,
        }
    }

    /// This node could not handle the message.
    pub fn local(errno: i32) -> Self {
        Self::new(errno, Health::LocalError)
    }

    /// This NI had no connection for the message, but another NI may have one.
    pub fn dropped(errno: i32) -> Self {
        Self::new(errno, Health::LocalDropped)
    }

    /// The peer answered with a negative status.
    pub fn remote(status: i32) -> Self {
        Self::new(status, Health::RemoteError)
    }

    /// Turns a resendable failure of the local NI into one of the peer's NI, so that LNet moves the
    /// message to another of the peer's NIs.
    ///
    /// LNet first chooses among the peer's nets, by their health and then by a UDSP rule. The local
    /// NI's health counts only after that. Under such a rule, a failure of the local NI therefore
    /// never makes LNet choose another net.
    pub fn on_peer(self) -> Self {
        let health = match self.health {
            Health::LocalDropped | Health::LocalTimeout => Health::RemoteDropped,
            other => other,
        };
        Self { health, ..self }
    }

    /// The same blame, for a message that LNet must not send again.
    pub fn without_resend(self) -> Self {
        let health = match self.health {
            Health::LocalDropped | Health::LocalTimeout => Health::LocalError,
            Health::RemoteDropped => Health::RemoteError,
            other => other,
        };
        Self { health, ..self }
    }

    /// The message's connection was closed.
    ///
    /// Except after a timeout, LNet may send the message another way, unless the peer may have
    /// written to its sink.
    pub fn aborted(progress: Progress, blame: Blame) -> Self {
        use errno::{ECONNABORTED, EIO, ETIMEDOUT};
        use Progress::{Exposed, Offered, Posted, Queued};

        let (errno, health) = match (progress, blame) {
            (Queued, Blame::Timeout) => (ETIMEDOUT, Health::LocalTimeout),
            (Posted, Blame::Timeout) => (ETIMEDOUT, Health::NetworkTimeout),
            (Offered | Exposed, Blame::Timeout) => (ETIMEDOUT, Health::RemoteTimeout),
            (Queued, Blame::Nobody) | (Exposed, Blame::Local) => (ECONNABORTED, Health::LocalError),
            (Posted, Blame::Local) => (EIO, Health::LocalDropped),
            (_, Blame::Local) => (ECONNABORTED, Health::LocalDropped),
            (Queued | Offered, _) => (ECONNABORTED, Health::RemoteDropped),
            (Posted, _) => (EIO, Health::RemoteDropped),
            (Exposed, _) => (ECONNABORTED, Health::RemoteError),
        };
        Self { errno, health }
    }
}
