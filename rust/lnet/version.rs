// SPDX-License-Identifier: GPL-2.0

//! Whether the LNet that is loaded is the one that this module was built for.
//!
//! C header: `include/build.h`

use crate::support::{
    bindings::{self, ko2iblnd_build},
    name::Name,
    prelude::*,
};
use core::fmt;

/// What LNet gives as its version before Lustre 2.18, whatever the release.
const NO_RELEASE: &[u8] = b"0.7.0";

/// # Safety
///
/// `text` must be a C string in this module's read-only data.
unsafe fn constant(text: *const c_char) -> &'static str {
    // SAFETY: The caller guarantees a C string that lives as long as the module.
    let text = unsafe { CStr::from_ptr(text.cast()) };
    text.to_str().unwrap_or("unknown")
}

/// What this module was built from and for.
pub(crate) struct Build {
    pub(crate) version: &'static str,
    pub(crate) commit: &'static str,
    /// The release of Lustre, unless the host is minilnet.
    pub(crate) lustre: Option<&'static str>,
    /// The checksum that Kbuild made of that LNet's source.
    pub(crate) srcversion: &'static str,
}

impl Build {
    pub(crate) fn get() -> Self {
        // SAFETY: The structure is constant, and so are its strings.
        unsafe {
            Self {
                version: constant(ko2iblnd_build.version),
                commit: constant(ko2iblnd_build.commit),
                lustre: Some(constant(ko2iblnd_build.lustre)).filter(|name| !name.is_empty()),
                srcversion: constant(ko2iblnd_build.lnet_srcversion),
            }
        }
    }

    /// Compares this build with the LNet that is loaded. Nothing of Lustre's may be used unless
    /// this succeeds.
    pub(super) fn check(&self) -> Result<(), Loaded> {
        if self.lustre.is_none() {
            return Ok(());
        }
        // This module imports symbols from `lnet`, so `lnet` is loaded.
        let lnet = module_info(c"lnet").unwrap_or_default();
        let srcversion = Name(lnet.srcversion);
        if srcversion.bytes() == self.srcversion.as_bytes() {
            return Ok(());
        }
        let mut versions = [Some(lnet), module_info(c"obdclass")].into_iter().flatten();
        let release = versions.find(|info| Name(info.version).bytes() != NO_RELEASE);
        Err(Loaded {
            release: release.map(|info| Name(info.version)),
            srcversion,
        })
    }
}

fn module_info(name: &CStr) -> Option<bindings::helper_module_info> {
    let mut info = bindings::helper_module_info::default();
    // SAFETY: The name is a C string, and `info` is writable.
    unsafe { bindings::helper_module_info(name.as_ptr().cast(), &mut info) }.then_some(info)
}

/// A loaded LNet that differs from the one that this module was built for.
pub(crate) struct Loaded {
    /// Its release of Lustre, if a loaded module tells.
    release: Option<Name<64>>,
    srcversion: Name<32>,
}

impl fmt::Display for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.release {
            Some(release) => write!(f, "Lustre {release}")?,
            None => write!(f, "LNet {}", NO_RELEASE.escape_ascii())?,
        }
        write!(f, " (lnet srcversion {})", self.srcversion)
    }
}
