// SPDX-License-Identifier: GPL-2.0

//! The module parameters, which `rust/helpers/params.c` declares.

use super::{bindings::ko2iblnd_params, prelude::*};

/// Whether this kernel's C has a signed `char`, on which the meaning of `cksum` depends.
pub(crate) fn char_is_signed() -> bool {
    // SAFETY: The variable is a constant.
    unsafe { super::bindings::ko2iblnd_char_is_signed }
}

macro_rules! readers {
    ($($name:ident: $type:ty,)+) => {$(
        pub(crate) fn $name() -> $type {
            // SAFETY: The field is an aligned integer in a static. sysfs may store to it at any
            // time, and a volatile read is the kernel's `READ_ONCE`.
            unsafe { (&raw const ko2iblnd_params.$name).read_volatile() }
        }
    )+};
}

readers! {
    service: i32,
    cksum: i32,
    timeout: i32,
    nscheds: i32,
    conns_per_peer: u32,
    ntx: i32,
    credits: i32,
    peer_credits: i32,
    peer_credits_hiw: i32,
    peer_buffer_credits: i32,
    peer_timeout: i32,
    retry_count: i32,
    rnr_retry_count: i32,
    keepalive: i32,
    ib_mtu: i32,
    concurrent_sends: i32,
    use_fastreg_gaps: i32,
    fmr_pool_size: i32,
    fmr_flush_trigger: i32,
    fmr_cache: i32,
    dev_failover: i32,
    require_privileged_port: i32,
    use_privileged_port: i32,
    wrq_sge: u32,
    tos: i32,
    max_conns_per_host: u32,
    max_handshakes: u32,
    extensions: i32,
    require_nid_address: i32,
}

macro_rules! string_readers {
    ($($name:ident,)+) => {$(
        pub(crate) fn $name() -> &'static CStr {
            // SAFETY: The parameter is read-only, so it is a C string that is set before the module
            // starts and freed after it has ended.
            unsafe { CStr::from_ptr(ko2iblnd_params.$name.cast()) }
        }
    )+};
}

string_readers! {
    ipif_name,
    mr_policy,
}
