// SPDX-License-Identifier: GPL-2.0

//! What is kept between two runs. It is in memory, so it needs no net, and a reboot clears it.

use crate::cli::Exit;
use crate::output::Failure;
use crate::system::replace_file;
use anyhow::{Context, Result};
use rustix::fs::{flock, open, FlockOperation, Mode, OFlags};
use serde::{de::DeserializeOwned, Serialize};
use std::fs;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

const DIRECTORY: &str = "/run/ko2iblnd-rust";

pub fn path(name: &str) -> PathBuf {
    Path::new(DIRECTORY).join(name)
}

pub fn load<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    let file = path(name);
    let read = || match fs::read(&file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => anyhow::Ok(Some(serde_json::from_slice(&bytes?)?)),
    };
    read().with_context(|| {
        format!(
            "{} cannot be read: check LNet, and remove that file",
            file.display()
        )
    })
}

pub fn store(name: &str, value: &impl Serialize) -> Result<()> {
    fs::create_dir_all(DIRECTORY)?;
    replace_file(&path(name), &serde_json::to_vec_pretty(value)?)
}

/// Keeps a second switch or trial from running.
///
/// Child processes inherit it, so after a kill it lasts until the last command has ended.
pub struct Lock(#[expect(dead_code)] OwnedFd);

impl Lock {
    pub fn take() -> Result<Self> {
        fs::create_dir_all(DIRECTORY).with_context(|| format!("{DIRECTORY} cannot be made"))?;
        let file = open(
            path("lock"),
            OFlags::CREATE | OFlags::WRONLY,
            Mode::RUSR | Mode::WUSR,
        )?;
        // A status may be looking at it for a moment.
        for _ in 0..5 {
            if flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok() {
                return Ok(Self(file));
            }
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        Err(Failure(Exit::Busy, "another switch or trial is under way.".into()).into())
    }

    /// Only root can tell.
    pub fn is_held() -> bool {
        fs::File::open(path("lock"))
            .is_ok_and(|file| flock(file, FlockOperation::NonBlockingLockShared).is_err())
    }
}
