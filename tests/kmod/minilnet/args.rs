// SPDX-License-Identifier: GPL-2.0

//! The `key=value` arguments of a command.

use core::{ops::RangeInclusive, str::FromStr};

use core::fmt;

use crate::{
    compat::prelude::*,
    failure::{failure, Failure},
};

/// The arguments that have not been asked for yet.
pub(crate) struct Args<'a>(KVec<(&'a str, &'a str)>);

impl<'a> Args<'a> {
    pub(crate) fn new(words: impl Iterator<Item = &'a str>) -> Result<Self, Failure> {
        let mut pairs = KVec::new();
        for word in words {
            let pair = word
                .split_once('=')
                .ok_or_else(|| failure!(EINVAL, "\"{}\" is not key=value", word))?;
            pairs.push(pair, GFP_KERNEL)?;
        }
        Ok(Self(pairs))
    }

    /// Takes the value of `key`, if there is one. `parse` accepts what `expected` describes.
    pub(crate) fn take<T>(
        &mut self,
        key: &str,
        expected: impl fmt::Display,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Failure> {
        let index = self.0.iter().position(|pair| pair.0 == key);
        let Some((_, value)) = index.and_then(|index| self.0.remove(index).ok()) else {
            return Ok(None);
        };
        match parse(value) {
            None => Err(failure!(EINVAL, "{}={} is not {}", key, value, expected)),
            parsed => Ok(parsed),
        }
    }

    pub(crate) fn number<T: FromStr + PartialOrd + fmt::Display>(
        &mut self,
        key: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, Failure> {
        self.take(
            key,
            format_args!("a number from {} to {}", range.start(), range.end()),
            |value| value.parse().ok().filter(|number| range.contains(number)),
        )
    }

    pub(crate) fn flag(&mut self, key: &str) -> Result<Option<bool>, Failure> {
        Ok(self.number(key, 0..=1u8)?.map(|flag| flag == 1))
    }

    /// Refuses any argument that was not taken.
    pub(crate) fn finish(self) -> Result<(), Failure> {
        match self.0.first() {
            Some(pair) => Err(failure!(EINVAL, "unknown or repeated key \"{}\"", pair.0)),
            None => Ok(()),
        }
    }
}
