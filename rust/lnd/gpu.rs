// SPDX-License-Identifier: GPL-2.0

//! Fills a sink in GPU memory with data that has arrived in host memory.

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
    // Connect on a separate thread, because the connection manager flushes work that memory reclaim
    // must not wait for.
    thread::run(|| Loopback::new(&pools.pd, ni.lnet.namespace(), address, MAX_VECTOR))?
}

/// Has the device write the first `len` bytes of `msg`. `read` supplies the data for each offset.
///
/// The message is leaked if the device never releases it. The caller must hold no lock.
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
    // A loopback connection that was kept may have failed with its link meanwhile, so retry with a
    // new one.
    let loopback = match kept.take().map(&mut attempt) {
        Some(Ok(loopback)) => loopback,
        _ => attempt(connect(ni, pools)?)?,
    };
    *kept = Some(loopback);
    Ok(())
}
