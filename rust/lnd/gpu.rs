// SPDX-License-Identifier: GPL-2.0

//! Filling a sink in GPU memory with data that has arrived in the host's.

use super::{ni::Ni, pool::Pools};
use crate::{
    lnet::Msg,
    proto::plan::MAX_VECTOR,
    rdma::Loopback,
    support::{errno::EADDRNOTAVAIL, prelude::*, thread},
};

fn connect<T>(ni: &Ni<T>, pools: &Pools) -> Result<Loopback> {
    let interface = ni.interface().ok_or(EADDRNOTAVAIL)?;
    let address = (ni.address.ip, interface.index);
    // The connection manager flushes work that reclaim must not wait for.
    thread::run(|| Loopback::new(&pools.pd, ni.lnet.namespace(), address, MAX_VECTOR))?
}

/// Has the device write the first `len` bytes of `msg`, as `read` gives them for each position.
///
/// The message is leaked if the device never lets go of it. No lock may be held.
pub(crate) fn write<T>(
    ni: &Ni<T>,
    pools: &Pools,
    msg: &mut Option<Msg>,
    len: u32,
    mut read: impl FnMut(u32, &mut [u8]) -> Result,
) -> Result {
    if len == 0 {
        return Ok(());
    }
    let mut kept = pools.loopback.lock();
    let mut attempt = |loopback: Loopback| {
        let (returned, result) = loopback.write(msg.take().ok_or(EIO)?, len, &mut read);
        *msg = returned;
        result
    };
    // One that has been idle may have broken with its link.
    let loopback = match kept.take().map(&mut attempt) {
        Some(Ok(loopback)) => loopback,
        _ => attempt(connect(ni, pools)?)?,
    };
    *kept = Some(loopback);
    Ok(())
}
