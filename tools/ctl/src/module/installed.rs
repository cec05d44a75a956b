// SPDX-License-Identifier: GPL-2.0

//! The modules that are installed for the running kernel, and whether they suit each other.

use super::{Info, Kind, Module};
use crate::system::{kernel_release, read, run};
use std::path::{Path, PathBuf};

/// The directory in which this project's module is installed.
const PACKAGE: &str = "ko2iblnd-rust";

#[derive(Clone, Debug, Default)]
pub struct Installed {
    pub kernel: String,
    pub needs_signature: bool,
    /// The file that `modprobe` takes for ko2iblnd. It may be damaged.
    pub usual: Option<PathBuf>,
    pub rust: Option<Module>,
    pub c: Option<Module>,
    pub lnet: Option<Info>,
    /// The `srcversion` of the LNet that is loaded.
    pub running_lnet: Option<String>,
    pub ib_core: Option<Info>,
}

fn file_of(name: &str) -> Option<PathBuf> {
    Some(run(&["modinfo", "-n", name]).ok()?.trim().into())
}

/// The first driver of a `kind` in any of the `directories`.
fn find_in(directories: impl IntoIterator<Item = PathBuf>, kind: Kind) -> Option<Module> {
    let names = [
        "ko2iblnd.ko",
        "ko2iblnd.ko.xz",
        "ko2iblnd.ko.zst",
        "ko2iblnd.ko.gz",
    ];
    let files = directories
        .into_iter()
        .flat_map(|directory| names.map(|name| directory.join(name)));
    files
        .filter(|file| file.exists())
        .filter_map(Module::at)
        .find(|module| module.build.kind == kind)
}

impl Installed {
    /// `modprobe` knows only one module of a name. The other is looked for where it is installed:
    /// the C driver beside LNet, and the Rust driver in its own directory.
    pub fn find() -> Self {
        let (kernel, usual, lnet) = (kernel_release(), file_of("ko2iblnd"), Info::of("lnet"));
        let top = Path::new("/lib/modules").join(&kernel);
        let taken = usual.as_ref().and_then(Module::at);
        let taken = |kind| taken.clone().filter(|module| module.build.kind == kind);

        // A link in weak-updates leads to the directory of the package.
        let lnet_files = lnet
            .iter()
            .flat_map(|lnet| [Some(lnet.file.clone()), lnet.file.canonicalize().ok()]);
        let beside_lnet = lnet_files
            .flatten()
            .filter_map(|file| Some(file.parent()?.to_owned()));
        let places = (beside_lnet.flat_map(|it| [it.clone(), it.with_file_name("klnds/o2iblnd")]))
            .chain(["updates", "updates/dkms", "extra"].map(|name| top.join(name)));
        let c = (taken(Kind::C).or_else(|| find_in(places, Kind::C)))
            .or_else(|| Module::at("in-kernel-ko2iblnd"));
        Self {
            needs_signature: read("/sys/module/module/parameters/sig_enforce")
                .is_some_and(|it| it == "Y"),
            rust: taken(Kind::Rust).or_else(|| find_in([top.join(PACKAGE)], Kind::Rust)),
            running_lnet: read("/sys/module/lnet/srcversion"),
            ib_core: Info::of("ib_core"),
            kernel,
            usual,
            c,
            lnet,
        }
    }

    pub fn get(&self, kind: Kind) -> Option<&Module> {
        match kind {
            Kind::Rust => self.rust.as_ref(),
            Kind::C => self.c.as_ref(),
        }
    }

    /// The driver that `modprobe` takes. If its file is damaged, the directory tells.
    pub fn usual_kind(&self) -> Kind {
        let is_rust = |file: &PathBuf| {
            self.rust.as_ref().is_some_and(|it| it.info.file == *file)
                || file.parent().is_some_and(|it| it.ends_with(PACKAGE))
        };
        if self.usual.as_ref().is_some_and(is_rust) {
            Kind::Rust
        } else {
            Kind::C
        }
    }

    fn installed_lnet(&self) -> Option<&str> {
        self.lnet.as_ref()?.get("srcversion")
    }

    /// Whether Lustre has been updated while its old modules are still loaded.
    pub fn has_stale_lnet(&self) -> bool {
        matches!((self.installed_lnet(), &self.running_lnet), (Some(new), Some(old)) if new != old)
    }

    /// Why a module cannot be loaded now, as far as that can be told beforehand.
    pub fn obstacles(&self, module: &Module) -> Vec<String> {
        let mut obstacles = self.mismatches(
            module,
            self.running_lnet.as_deref().or(self.installed_lnet()),
        );
        if self.has_stale_lnet() && self.c.as_ref() == Some(module) {
            let file = module.info.file.display();
            obstacles.push(format!("{file} is from an update of Lustre, and the old Lustre is still loaded: reboot, or run lustre_rmmod."));
        }
        obstacles
    }

    /// Why a module will not load after a reboot.
    pub fn obstacles_after_reboot(&self, module: &Module) -> Vec<String> {
        self.mismatches(
            module,
            self.installed_lnet().or(self.running_lnet.as_deref()),
        )
    }

    fn mismatches(&self, Module { info, build }: &Module, lnet: Option<&str>) -> Vec<String> {
        let mut found = Vec::new();
        let mut add = |text: &str| found.push(format!("{} {text}", info.file.display()));
        let magic = info.get("vermagic").unwrap_or_default();
        let release = magic.split(' ').next().unwrap_or_default();
        // With symbol versions a module may suit several releases.
        if release != self.kernel && !magic.contains("modversions") {
            add(&format!(
                "was built for Linux {release}, not {}: build it again.",
                self.kernel
            ));
        }
        if self.needs_signature && info.get("sig_key").is_none() {
            add("has no signature, and this kernel wants one: build it with SIGN_KEY.");
        }
        if build.kind == Kind::Rust {
            match (info.get("lustre"), info.get("lnet_srcversion").zip(lnet)) {
                (None, _) => add("was built without Lustre: build it with LUSTRE=DIR."),
                (Some(lustre), Some((built, own))) if built != own => {
                    add(&format!("was built for another Lustre ({lustre}) than this node has: build it again."));
                }
                _ => {}
            }
        }
        found
    }

    /// How a module differs from the installed RDMA stack, if it does. It may load nonetheless.
    pub fn ofed_mismatch(&self, Module { info, build }: &Module) -> Option<&'static str> {
        let core = self.ib_core.as_ref()?;
        // Everything that is built for NVIDIA's OFED depends on this module.
        let has_compat = |info: &Info| info.dependencies().any(|name| name == "mlx_compat");
        let (external, built) = match build.kind {
            Kind::Rust => (
                core.file.is_absolute() && core.get("intree").is_none(),
                info.get("ofed").is_some(),
            ),
            Kind::C => (has_compat(core), has_compat(info)),
        };
        let sums = info.get("ib_core_srcversion").zip(core.get("srcversion"));
        match (built, external) {
            (false, true) => Some(
                "was built for the kernel's own RDMA stack, and this node has an external OFED",
            ),
            (true, false) => Some(
                "was built for an external OFED, and this node has the kernel's own RDMA stack",
            ),
            (true, true) if sums.is_some_and(|(built, own)| built != own) => {
                Some("was built for another OFED than this node has")
            }
            _ => None,
        }
    }
}
