// SPDX-License-Identifier: GPL-2.0

//! Compiles the C that knows the layouts and inline functions of rdma-core.

fn main() {
    const SHIM: &str = "src/verbs/shim.c";

    cc::Build::new().file(SHIM).compile("shim");
    println!("cargo:rerun-if-changed={SHIM}");
    println!("cargo:rustc-link-lib=rdmacm");
    println!("cargo:rustc-link-lib=ibverbs");
}
