// SPDX-License-Identifier: GPL-2.0

//! The registered driver and the list of NIs.

use core::fmt;
use kernel::sync::{Arc, Mutex};

use crate::{
    bindings::lnh_tunables,
    compat::prelude::*,
    driver::Driver,
    failure::{failure, Failure, ENETUNREACH},
    ni::{Config, Ni},
    stats::violation,
    sync::{sleep, Global},
    tunables,
};

/// The seconds that a command waits by default: well above a driver's own timeout.
pub(crate) const DEFAULT_TIMEOUT: u32 = 120;

/// Held across the driver's `startup` and `shutdown`, and for any change to [`NIS`].
pub(crate) static DRIVER: Global<Mutex<Option<Driver>>> = Global::new();

/// The NIs that are up or closing.
pub(crate) static NIS: Global<Mutex<KVec<Arc<Ni>>>> = Global::new();

pub(crate) fn register(driver: Driver) -> Result {
    let mut registered = DRIVER.lock();
    if registered.is_some() || !NIS.lock().is_empty() {
        return Err(EBUSY);
    }
    *registered = Some(driver);
    Ok(())
}

/// Returns once nothing is running in the driver, and nothing can call it again.
pub(crate) fn unregister() {
    loop {
        let mut registered = DRIVER.lock();
        *registered = None;
        let Some(ni) = NIS.lock().first().cloned() else {
            *NIS.lock() = KVec::new();
            return;
        };
        drop(registered);

        violation!("the driver unregistered with {} up", ni.nid());
        if delete(&ni, DEFAULT_TIMEOUT).is_err() {
            sleep(1000);
        }
    }
}

pub(crate) fn find(net: u16) -> Result<Arc<Ni>, Failure> {
    let ni = NIS.lock().iter().find(|ni| ni.nid().net() == net).cloned();
    ni.ok_or_else(|| failure!(ENETUNREACH, "net {} has no NI", net))
}

/// The driver's default tunables, or unset ones if there is no driver.
pub(crate) fn default_tunables() -> lnh_tunables {
    let mut tunables = tunables::UNSET;
    if let Some(driver) = &*DRIVER.lock() {
        driver.defaults(&mut tunables);
    }
    tunables
}

pub(crate) fn add(config: Config) -> Result<(), Failure> {
    let registered = DRIVER.lock();
    let driver = registered
        .as_ref()
        .ok_or_else(|| failure!(ENODEV, "no driver is loaded"))?;
    if find(config.net).is_ok() {
        return Err(failure!(EEXIST, "net {} exists", config.net));
    }

    // An NI that has started must reach the list, so the push may not fail.
    NIS.lock().reserve(1, GFP_KERNEL)?;
    let ni = Ni::start(driver, config)?;
    Ok(NIS.lock().push(ni, GFP_KERNEL)?)
}

pub(crate) fn delete(ni: &Arc<Ni>, timeout: u32) -> Result<(), Failure> {
    let instance = ni.close(timeout)?;

    let _registered = DRIVER.lock();
    NIS.lock().retain(|other| !Arc::ptr_eq(other, ni));
    drop(instance);
    ni.quarantine.flush();
    Ok(())
}

/// Writes the `nets` file.
pub(crate) fn show(f: &mut fmt::Formatter<'_>) -> fmt::Result {
    (0..)
        .map_while(|index| NIS.lock().get(index).cloned())
        .try_for_each(|ni: Arc<Ni>| ni.show(f))
}
