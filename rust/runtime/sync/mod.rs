// SPDX-License-Identifier: GPL-2.0

//! Sharing between threads.

mod arc;
pub mod aref;
pub mod lock;

pub use crate::{new_mutex, new_spinlock};
pub use arc::{Arc, ArcBorrow};
pub use lock::{mutex::Mutex, spinlock::SpinLock};
