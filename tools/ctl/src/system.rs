// SPDX-License-Identifier: GPL-2.0

//! Running the node's programs, and reading what its kernel shows.

use anyhow::{ensure, Context, Result};
use rustix::fs::{memfd_create, MemfdFlags};
use rustix::mm::{mlockall, MlockAllFlags};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use std::env;
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{atomic::AtomicBool, Arc};
use std::time::SystemTime;

/// Puts the system's directories first on `PATH`, and takes Lustre's off it: they wait for the nets.
pub fn prepare_environment() {
    let mounts = lustre_mounts();
    let on_lustre = |path: &Path| mounts.iter().any(|mount| path.starts_with(&mount.place));
    let usable = |path: &PathBuf| {
        !on_lustre(path)
            && (mounts.is_empty() || path.canonicalize().is_ok_and(|real| !on_lustre(&real)))
    };
    for (name, first) in [
        ("PATH", "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin"),
        ("LD_LIBRARY_PATH", ""),
    ] {
        let given = env::var_os(name).unwrap_or_default();
        let all = env::split_paths(first).chain(env::split_paths(&given));
        if let Ok(kept) = env::join_paths(all.filter(|path| path.is_absolute()).filter(usable)) {
            env::set_var(name, kept);
        }
    }
}

/// Has the signals that would end this process set the returned flag instead.
pub fn catch_signals() -> Result<Arc<AtomicBool>> {
    let caught = Arc::default();
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&caught))?;
    }
    Ok(caught)
}

/// From here on, neither a signal nor the loss of a file system stops this process.
pub fn become_unstoppable() -> Result<()> {
    catch_signals()?;
    signal_hook::flag::register(signal_hook::consts::SIGTSTP, Arc::default())?;
    // This program's own file may be on Lustre. Elsewhere a failure does no harm.
    let _ = mlockall(MlockAllFlags::CURRENT);
    Ok(())
}

/// A program in a process group of its own, which the terminal's signals do not reach. It runs in
/// the root directory, since the present one may be on Lustre.
pub fn command(words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command
        .args(&words[1..])
        .env("LC_ALL", "C")
        .current_dir("/")
        .process_group(0);
    command
}

/// The input is a file in memory. From a pipe, `lnetctl import` may read nothing and report no error.
fn finish(command: &mut Command, input: &str) -> Result<Output> {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
    file.write_all(input.as_bytes())
        .and_then(|()| file.rewind())?;
    let program = command.get_program().to_string_lossy().into_owned();
    command
        .stdin(file)
        .output()
        .with_context(|| format!("{program} cannot be run"))
}

fn both_streams(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// What a command has `said`, on one line. `lnetctl` wraps its sentences in YAML.
pub fn complaint(said: &str) -> String {
    let line = Vec::from_iter(said.split_whitespace()).join(" ");
    let quoted = line.split("descr: ").skip(1).filter_map(|rest| {
        let (sentence, _) = rest
            .trim_start_matches("! ")
            .strip_prefix('"')?
            .split_once('"')?;
        Some(sentence).filter(|it| it.contains(' '))
    });
    let sentences = Vec::from_iter(quoted).join("; ");
    if sentences.is_empty() {
        line
    } else {
        sentences
    }
}

/// Gives a command its `input`, and returns what it prints. A failure has its complaint.
pub fn feed(command: &mut Command, input: &str) -> Result<String> {
    let output = finish(command, input)?;
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    ensure!(
        output.status.success(),
        "'{}' failed: {}",
        Vec::from_iter(words.map(|word| word.to_string_lossy())).join(" "),
        complaint(&both_streams(&output))
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn run(words: &[&str]) -> Result<String> {
    feed(&mut command(words), "")
}

/// What a command prints, whether it works or not.
pub fn printed(command: &mut Command) -> String {
    finish(command, "").map_or(String::new(), |output| {
        String::from_utf8_lossy(&output.stdout).into_owned()
    })
}

/// All that a command says, whether it works or not.
pub fn transcript(words: &[&str]) -> String {
    finish(&mut command(words), "").map_or_else(
        |error| format!("{error:#}\n"),
        |output| both_streams(&output),
    )
}

/// Gives each item a thread.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let workers: Vec<_> = items
            .iter()
            .map(|item| scope.spawn(|| work(item)))
            .collect();
        let results = workers.into_iter().map(|worker| worker.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

pub fn has_program(name: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|directory| directory.join(name).is_file())
}

/// A small file without the space around it.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    // LNet's files fail a read that has no room for a whole line, as the first of `fs::read` has not.
    let bytes: Vec<u8> = BufReader::new(File::open(path).ok()?)
        .bytes()
        .collect::<Result<_, _>>()
        .ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned())
}

pub fn read_number(path: impl AsRef<Path>) -> Option<u64> {
    read(path)?.parse().ok()
}

/// The names in a directory, in order. One that cannot be read has none.
pub fn names_in(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .map(|it| it.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}

/// Replaces a file so that no reader, and no later run, sees half of it.
pub fn replace_file(path: &Path, contents: &[u8]) -> Result<()> {
    let mut partial = path.as_os_str().to_owned();
    partial.push(".tmp");
    let written = fs::write(&partial, contents).and_then(|()| fs::rename(&partial, path));
    written
        .inspect_err(|_| drop(fs::remove_file(&partial)))
        .with_context(|| format!("{} cannot be written", path.display()))
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn kernel_release() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

pub fn has_module(name: &str) -> bool {
    Path::new("/sys/module")
        .join(name.replace('-', "_"))
        .exists()
}

/// The time in UTC, for a file's name.
pub fn timestamp() -> String {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    time.replace(['-', ':', 'Z'], "").replace('T', "-")
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub place: String,
    /// It is a server's MGT, MDT or OST.
    pub is_target: bool,
}

pub fn lustre_mounts() -> Vec<Mount> {
    let table = read("/proc/mounts").unwrap_or_default();
    let mount = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [source, place, kind, ..] if kind.starts_with("lustre") => Some(Mount {
            place: place.replace(r"\040", " "),
            is_target: !source.contains(":/"),
        }),
        _ => None,
    };
    table.lines().filter_map(mount).collect()
}

/// A place in the kernel's log.
pub struct LogPosition(Option<String>);

impl LogPosition {
    pub fn now() -> Self {
        Self(transcript(&["dmesg"]).lines().last().map(Into::into))
    }

    pub fn lines_since(&self) -> Vec<String> {
        let log = transcript(&["dmesg"]);
        let newer = log
            .lines()
            .rev()
            .take_while(|line| Some(*line) != self.0.as_deref());
        let mut lines: Vec<_> = newer.map(String::from).collect();
        lines.reverse();
        lines
    }
}
