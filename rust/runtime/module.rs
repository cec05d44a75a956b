// SPDX-License-Identifier: GPL-2.0

//! Loading and unloading. The kernel calls `runtime.c`, which calls what [`module!`] defines.
//!
//! [`module!`]: crate::module!

use crate::{bindings, error::Result, ffi::c_int, types::Opaque};

/// A module's state. It is dropped when the module is unloaded.
pub trait Module: Sized + Send + Sync {
    /// Runs when the module is loaded.
    fn init(module: &'static ThisModule) -> Result<Self>;
}

/// The module that this code is in.
pub struct ThisModule(());

impl ThisModule {
    /// Its `struct module`.
    pub fn as_ptr(&self) -> *mut bindings::module {
        // SAFETY: This has no preconditions.
        unsafe { bindings::runtime_this_module() }
    }
}

/// Where a module's state is kept.
#[doc(hidden)]
pub struct Slot<T>(Opaque<T>);

// SAFETY: One thread makes the state, and later another drops it.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T: Module> Slot<T> {
    #[allow(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self(Opaque::uninit())
    }

    /// # Safety
    ///
    /// This must be called once.
    pub unsafe fn init(&self) -> c_int {
        crate::error::from_result(|| {
            let state = T::init(&ThisModule(()))?;
            // SAFETY: Nothing else uses the slot yet.
            unsafe { self.0.get().write(state) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// This must be called once, after [`Self::init`] has returned 0.
    pub unsafe fn exit(&self) {
        // SAFETY: The slot has the state, which is not used again.
        unsafe { self.0.get().drop_in_place() };
    }
}

/// Makes a [`Module`] the one that is being built.
#[macro_export]
macro_rules! module {
    (
        type: $type:ty,
        name: $name:literal,
        description: $description:literal,
        license: $license:literal,
    ) => {
        const _: () = {
            static STATE: $crate::module::Slot<$type> = $crate::module::Slot::new();

            #[no_mangle]
            unsafe extern "C" fn runtime_module_init() -> $crate::ffi::c_int {
                // SAFETY: Only `module_init()` calls this.
                unsafe { STATE.init() }
            }

            #[no_mangle]
            unsafe extern "C" fn runtime_module_exit() {
                // SAFETY: Only `module_exit()` calls this.
                unsafe { STATE.exit() }
            }

            const INFO: &str = concat!("description=", $description, "\0license=", $license, "\0");

            // With `#[used]`, the linker would keep it apart from the `.modinfo` of the C files.
            #[no_mangle]
            #[link_section = ".modinfo"]
            static RUNTIME_MODINFO: [u8; INFO.len()] = *INFO.as_bytes().first_chunk().unwrap();
        };
    };
}
