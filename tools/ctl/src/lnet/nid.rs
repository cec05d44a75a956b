// SPDX-License-Identifier: GPL-2.0

//! LNet's names for interfaces and nets.

use serde::{Deserialize, Serialize};
use std::fmt::{self, Display, Formatter};
use std::net::IpAddr;
use std::ops::Deref;

/// A NID as LNet spells it, such as `10.0.0.1@o2ib`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Nid(String);

impl Nid {
    pub fn net(&self) -> &str {
        self.rsplit_once('@').map_or("", |(_, net)| net)
    }

    /// Some kinds of net have addresses of their own.
    pub fn ip(&self) -> Option<IpAddr> {
        self.rsplit_once('@')?.0.parse().ok()
    }

    pub fn is_o2ib(&self) -> bool {
        self.net().starts_with("o2ib")
    }

    pub fn net_number(&self) -> u32 {
        split_net(self.net()).1
    }
}

/// The type and the number in a net's name.
pub(super) fn split_net(name: &str) -> (&str, u32) {
    let kind = name.trim_end_matches(|it: char| it.is_ascii_digit());
    (kind, name[kind.len()..].parse().unwrap_or(0))
}

impl From<&str> for Nid {
    /// LNet leaves out the number 0.
    fn from(text: &str) -> Self {
        let nid = Self(text.into());
        match nid.net_number() {
            0 if text.contains('@') => Self(text.trim_end_matches('0').into()),
            _ => nid,
        }
    }
}

impl Deref for Nid {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Display for Nid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}
