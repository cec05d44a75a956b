// SPDX-License-Identifier: GPL-2.0

//! The file in which `tally.c` charges a guest's instructions to modules.

use crate::guest::Guest;
use anyhow::{ensure, Context, Result};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// As in `tally.c`, which says what they mean.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Core,
    Driver,
    Lnet,
    OtherModule,
    Instrument,
    Worker,
    WorkItem,
    WakeUp,
    Switch,
    Interrupt,
    Return,
}

const LANDMARKS: [(&str, Kind); 6] = [
    ("worker_thread", Kind::Worker),
    ("process_one_work", Kind::WorkItem),
    ("try_to_wake_up", Kind::WakeUp),
    ("__switch_to_asm", Kind::Switch),
    ("error_entry", Kind::Interrupt),
    ("native_irq_return_iret", Kind::Return),
];

const OWNERS: usize = Kind::OtherModule as usize + 1;
const MOST_MARKS: usize = 256;
// Places in the file, and the size of a block there, in words.
const GENERATION: usize = 0;
const BLOCK_COUNT: usize = 1;
const OWN: usize = 2;
const CAUSED: usize = OWN + OWNERS;
const MARKS: usize = CAUSED + OWNERS;
const BLOCKS: usize = MARKS + 2 * MOST_MARKS;
const BLOCK_SIZE: usize = 5;

/// Instructions since the guest started.
pub struct Totals {
    pub own: u64,
    pub caused: u64,
    /// LNet's own and caused together.
    pub lnet: u64,
}

/// A run of code without a branch.
pub struct Block {
    pub address: u64,
    /// Its instructions that count as the driver's own or caused ones.
    pub charged: u64,
    /// The instructions that it caused, if it is the driver's.
    pub caused: u64,
}

pub struct Tally(File);

impl Tally {
    /// Tells the plugin where the modules lie. None may come or go while it is in use.
    pub fn open(guest: &Guest) -> Result<Self> {
        let names = LANDMARKS.map(|(name, _)| format!("-e {name}")).join(" ");
        let symbols = guest.run(&format!(
            "[ -s /run/landmarks ] || /bin/grep -Fw -A1 -m{} {names} /proc/kallsyms >/run/landmarks
            cat /run/landmarks",
            LANDMARKS.len()
        ))?;
        let marks = marks(&symbols, &guest.run("cat /proc/modules")?)?;
        ensure!(marks.len() < MOST_MARKS, "too many modules are loaded");

        let path = guest.tally_file();
        let file = File::options().read(true).write(true).open(&path);
        let tally = Self(file.with_context(|| format!("open {}", path.display()))?);
        let words = marks.into_iter().flat_map(|(at, kind)| [at, kind as u64]);
        tally.write(MARKS, words.chain([0]))?;
        tally.write(GENERATION, [tally.read(GENERATION, 1)?[0] + 1])?;
        Ok(tally)
    }

    pub fn totals(&self) -> Result<Totals> {
        let words = self.read(0, MARKS)?;
        let of = |kind| [OWN, CAUSED].map(|place| words[place + kind as usize]);
        let [own, caused] = of(Kind::Driver);
        let lnet = of(Kind::Lnet).iter().sum();
        Ok(Totals { own, caused, lnet })
    }

    /// Those that the driver was charged for. Several may start at one address.
    pub fn blocks(&self) -> Result<Vec<Block>> {
        let count = usize::try_from(self.read(BLOCK_COUNT, 1)?[0])?;
        let words = self.read(BLOCKS, count * BLOCK_SIZE)?;
        let blocks = words.chunks(BLOCK_SIZE).map(|block| Block {
            address: block[0],
            charged: block[2],
            caused: block[3],
        });
        Ok(blocks.filter(|block| block.charged > 0).collect())
    }

    fn read(&self, place: usize, count: usize) -> Result<Vec<u64>> {
        let mut words = vec![[0; 8]; count];
        (self.0).read_exact_at(words.as_flattened_mut(), 8 * place as u64)?;
        Ok(words.into_iter().map(u64::from_ne_bytes).collect())
    }

    fn write(&self, place: usize, words: impl IntoIterator<Item = u64>) -> Result<()> {
        let bytes = Vec::from_iter(words.into_iter().flat_map(u64::to_ne_bytes));
        Ok(self.0.write_all_at(&bytes, 8 * place as u64)?)
    }
}

pub fn parse_address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// Where each kind of code begins, from lines of `/proc/kallsyms` and from `/proc/modules`.
fn marks(symbols: &str, modules: &str) -> Result<Vec<(u64, Kind)>> {
    let symbols = Vec::from_iter(symbols.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        Some((parse_address(words.next()?)?, words.nth(1)?))
    }));
    let mut marks = Vec::new();
    for (name, kind) in LANDMARKS {
        let pair = symbols.windows(2).find(|pair| pair[0].1 == name);
        let pair = pair.with_context(|| format!("the guest's kernel has no symbol {name}"))?;
        let (start, next) = (pair[0].0, pair[1].0);
        let end = if kind == Kind::Worker {
            next
        } else {
            start + 1
        };
        marks.extend([(start, kind), (end, Kind::Core)]);
    }
    for line in modules.lines() {
        let words = Vec::from_iter(line.split_whitespace());
        let start = words.get(5).and_then(|word| parse_address(word));
        let start = start.with_context(|| format!("no address in {line:?}"))?;
        let kind = match words[0] {
            "ko2iblnd" => Kind::Driver,
            "lnet" | "libcfs" | "minilnet" => Kind::Lnet,
            "yardstick" => Kind::Instrument,
            "ib_core" => Kind::Core,
            _ => Kind::OtherModule,
        };
        marks.push((start, kind));
    }
    marks.sort_by_key(|&(address, _)| address);
    Ok(marks)
}

#[cfg(test)]
mod tests {
    use super::{marks, Kind};

    const SYMBOLS: &str = "10 T __switch_to_asm\n18 t a\n--\n20 t process_one_work\n28 t b\n--
        30 t worker_thread\n38 t c\n--\n40 T try_to_wake_up\n48 t d\n--
        50 t error_entry\n58 t e\n--\n60 T native_irq_return_iret\n62 t f\n";
    const MODULES: &str = "ko2iblnd 9 0 - Live 0x300 (OE)\nrdma_rxe 9 0 - Live 0x100
        ib_core 9 2 ko2iblnd,rdma_rxe, Live 0x200\n";

    #[test]
    fn a_landmark_is_one_instruction_but_the_workers_loop_is_whole() {
        let marks = marks(SYMBOLS, MODULES).unwrap();
        let kind = |address| marks.iter().rfind(|mark| mark.0 <= address).unwrap().1;
        assert_eq!([0x20, 0x21].map(kind), [Kind::WorkItem, Kind::Core]);
        assert_eq!([0x37, 0x38].map(kind), [Kind::Worker, Kind::Core]);
        assert_eq!(
            [0x1ff, 0x200, 0x345].map(kind),
            [Kind::OtherModule, Kind::Core, Kind::Driver]
        );
    }

    #[test]
    fn a_missing_landmark_is_an_error() {
        let error = marks(&SYMBOLS.replace("error_entry", "g"), MODULES).unwrap_err();
        assert!(error.to_string().ends_with("no symbol error_entry"));
    }
}
