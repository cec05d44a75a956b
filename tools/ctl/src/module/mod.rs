// SPDX-License-Identifier: GPL-2.0

//! The two drivers: their files, and the one that is loaded.

pub mod choice;
pub mod installed;
pub mod load;
pub mod modprobe;
pub mod options;
#[path = "../../../../rust/proto/tunables.rs"]
pub mod tunables;

pub use installed::Installed;

use crate::system::{has_module, names_in, read, run};
use crate::{debugfs, state};
use anyhow::{Context, Result};
use options::Options;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Rust,
    C,
}

impl Kind {
    /// As the command line and the metrics have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::C => "c",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Rust => Self::C,
            Self::C => Self::Rust,
        }
    }

    /// The kind of driver that `has` these parameters.
    fn with(has: impl Fn(&str) -> bool) -> Option<Self> {
        [("mr_policy", Self::Rust), ("fmr_pool_size", Self::C)]
            .into_iter()
            .find(|(name, _)| has(name))
            .map(|(_, kind)| kind)
    }
}

impl FromStr for Kind {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        [Self::Rust, Self::C]
            .into_iter()
            .find(|kind| text.eq_ignore_ascii_case(kind.name()))
            .ok_or(())
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?} driver")
    }
}

/// What tells one build of a driver from another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub kind: Kind,
    pub version: String,
    /// The Rust driver's commit, or the C driver's `srcversion`.
    pub source: Option<String>,
}

impl Display for Build {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.version)?;
        match (&self.source, self.kind) {
            (Some(commit), Kind::Rust) => write!(f, ", commit {commit}"),
            (Some(sum), Kind::C) => write!(f, ", srcversion {sum}"),
            (None, _) => Ok(()),
        }
    }
}

/// What `modinfo` says of any module.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Info {
    pub file: PathBuf,
    pub parameters: BTreeSet<String>,
    fields: BTreeMap<String, String>,
}

impl Info {
    /// Takes a module's name, or the path of its file.
    pub fn of(module: impl AsRef<Path>) -> Option<Self> {
        Some(Self::parse(
            &run(&["modinfo", module.as_ref().to_str()?]).ok()?,
        ))
    }

    pub fn parse(text: &str) -> Self {
        let mut info = Self::default();
        // A signature goes on in lines that are indented.
        let fields = text
            .lines()
            .filter(|line| !line.starts_with('\t'))
            .filter_map(|line| line.split_once(':'));
        for (name, value) in fields.map(|(name, value)| (name, value.trim())) {
            match name {
                "filename" => info.file = value.into(),
                "parm" => info
                    .parameters
                    .extend(value.split(':').next().map(String::from)),
                _ if value.is_empty() => {}
                _ => drop(info.fields.insert(name.into(), value.into())),
            }
        }
        info
    }

    pub fn get(&self, field: &str) -> Option<&str> {
        self.fields.get(field).map(String::as_str)
    }

    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        self.get("depends")
            .into_iter()
            .flat_map(|names| names.split(','))
    }
}

/// A driver's file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Module {
    pub build: Build,
    pub info: Info,
}

impl Module {
    pub fn at(file: impl AsRef<Path>) -> Option<Self> {
        Self::from_info(Info::of(file)?)
    }

    pub fn from_info(info: Info) -> Option<Self> {
        let kind = Kind::with(|name| info.parameters.contains(name))?;
        let source = info.get(if kind == Kind::Rust {
            "commit"
        } else {
            "srcversion"
        });
        let version = info.get("version").unwrap_or_default().into();
        Some(Self {
            build: Build {
                kind,
                version,
                source: source.map(Into::into),
            },
            info,
        })
    }

    /// Copies it to memory under that `name`, where it outlasts an upgrade and needs no net.
    pub fn keep_copy(&self, name: &str) -> Result<Self> {
        // kmod finds out by itself whether a file is compressed.
        let (file, copy) = (&self.info.file, state::path(&format!("{name}.ko")));
        let bytes = fs::read(file).with_context(|| format!("{} cannot be read", file.display()))?;
        crate::system::replace_file(&copy, &bytes)?;
        let mut kept = self.clone();
        kept.info.file = copy;
        Ok(kept)
    }

    /// Loads it with what it depends on. The `options` are as the kernel takes them.
    pub fn insert(&self, options: &str) -> Result<()> {
        for name in self.info.dependencies().filter(|name| !has_module(name)) {
            run(&["modprobe", name])?;
        }
        run(&["insmod", &self.info.file.to_string_lossy(), options]).map(drop)
    }
}

/// The driver that is loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loaded {
    pub name: String,
    pub build: Build,
    pub parameters: Options,
    /// Another number after each load.
    pub instance: u64,
}

impl Loaded {
    pub fn find() -> Option<Self> {
        // Lustre 2.16 has another name for its driver.
        let name = ["ko2iblnd", "in_kernel_ko2iblnd"]
            .into_iter()
            .find(|name| has_module(name))?;
        let module = Path::new("/sys/module").join(name);
        let value = |name: String| Some((read(module.join("parameters").join(&name))?, name));
        let values = names_in(module.join("parameters"))
            .into_iter()
            .filter_map(value);
        let parameters: Options = values.map(|(value, name)| (name, value)).collect();
        let kind = Kind::with(|name| parameters.contains_key(name)).unwrap_or(Kind::C);
        let instance = module.metadata().ok()?.ino();
        let source = match kind {
            Kind::Rust => (debugfs::driver().ok().map(|driver| driver.commit))
                .or_else(|| Record::read(instance)?.source),
            Kind::C => read(module.join("srcversion")),
        };
        let build = Build {
            kind,
            version: read(module.join("version")).unwrap_or_default(),
            source,
        };
        Some(Self {
            name: name.into(),
            build,
            parameters,
            instance,
        })
    }

    /// Whether it may have come from that file. Without debugfs its commit is not known.
    pub fn may_be(&self, module: &Module) -> bool {
        let (own, other) = (&self.build, &module.build);
        own == other
            || (own.source.is_none() && (own.kind, &own.version) == (other.kind, &other.version))
    }
}

/// What this program knows of the loaded driver because it has loaded it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    instance: u64,
    /// That of the module's file. The driver itself shows its commit only in debugfs.
    source: Option<String>,
    /// The parameters right after the load.
    pub initial: Options,
    /// What an administrator had set by other means than `modprobe.d`, even if this driver lacks it.
    pub settings: Options,
    /// Why the C driver was loaded although the Rust driver was chosen.
    pub fell_back: Option<String>,
}

impl Record {
    const FILE: &str = "loaded.json";

    pub fn new(
        loaded: &Loaded,
        module: Option<&Module>,
        settings: Options,
        fell_back: Option<String>,
    ) -> Self {
        let source = module.and_then(|it| it.build.source.clone());
        Self {
            instance: loaded.instance,
            source,
            initial: loaded.parameters.clone(),
            settings,
            fell_back,
        }
    }

    pub fn store(&self) -> Result<()> {
        state::store(Self::FILE, self)
    }

    pub fn of(loaded: Option<&Loaded>) -> Option<Self> {
        Self::read(loaded?.instance)
    }

    fn read(instance: u64) -> Option<Self> {
        state::load::<Self>(Self::FILE)
            .ok()?
            .filter(|record| record.instance == instance)
    }
}
