//! What debug mode finds wrong with a program's use of its blocks.

use super::{Code, History};
use pool_base::{Bytes, Range};
use std::fmt;

#[derive(Clone, Copy, Debug)]
pub enum Misuse {
    /// Of the first byte that has changed, from the block's start.
    Overrun {
        offset: usize,
    },
    WriteAfterFree {
        offset: usize,
    },
    /// The finding's block is the largest of them.
    Leak {
        blocks: usize,
        bytes: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Finding {
    pub misuse: Misuse,
    pub block: Range,
    pub history: History,
}

impl Finding {
    pub fn code(&self) -> Code {
        if matches!(self.misuse, Misuse::Leak { .. }) { Code::Leak } else { Code::Corruption }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let block = self.block;
        match self.misuse {
            Misuse::Overrun { offset } => {
                write!(f, "the block of {block} was written past its end, at offset {offset}")
            }
            Misuse::WriteAfterFree { offset } => {
                write!(f, "the block of {block} was written after its free, at offset {offset}")
            }
            Misuse::Leak { blocks: 1, .. } => write!(f, "the block of {block} was never freed"),
            Misuse::Leak { blocks, bytes } => write!(
                f,
                "{blocks} blocks, {} in all, were never freed; the largest is {block}",
                Bytes(bytes)
            ),
        }
    }
}
