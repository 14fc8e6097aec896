//! Tells from their names which tensors make a layer, and in which order the layers run.
//!
//! `docs/pipelines.md` states the rules.

use crate::heap::{Allocated, List, ToList};

const SEPARATORS: &[u8] = b"./";
/// A stack with one of these names is one, even with a single layer.
const STACK_WORDS: [&[u8]; 6] = [b"layer", b"layers", b"block", b"blocks", b"blk", b"h"];

/// Where a name says that its tensor is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spot<'a> {
    pub stack: &'a [u8],
    pub number: usize,
    /// The name up to the end of the number.
    pub layer: &'a [u8],
    /// What is left after a separator.
    pub rest: &'a [u8],
}

/// A layer's tensors, each with its index among the names.
pub type Layer<'a> = List<(usize, Spot<'a>)>;

/// The layers in the order that they run. Names that are in none are left out.
pub fn group<'a>(
    names: impl Iterator<Item = &'a [u8]>,
    prefixes: &[&'a [u8]],
) -> Allocated<List<Layer<'a>>> {
    let spot_of = |name| match prefixes {
        [] => first_number(name),
        _ => prefixes.iter().find_map(|prefix| after_prefix(name, prefix)),
    };
    let members = names.enumerate().filter_map(|(index, name)| Some((index, spot_of(name)?)));
    let mut members = members.to_list()?;
    members.sort_unstable_by_key(|&(index, spot)| (spot.stack, spot.number, index));
    let rank = |name| match prefixes {
        [] => turn(name),
        _ => prefixes.iter().take_while(|&&prefix| prefix != name).count(),
    };
    let stacks = members.chunk_by(|a, b| a.1.stack == b.1.stack);
    let mut stacks = stacks.map(|stack| (rank(stack[0].1.stack), stack)).to_list()?;
    if prefixes.is_empty() && stacks.iter().any(|(_, stack)| is_surely_a_stack(stack)) {
        stacks.retain(|(_, stack)| is_surely_a_stack(stack));
    }
    stacks.sort_unstable_by(|(a_rank, a), (b_rank, b)| {
        a_rank
            .cmp(b_rank)
            .then_with(|| natural_order(a[0].1.stack).cmp(natural_order(b[0].1.stack)))
    });
    let layers =
        stacks.iter().flat_map(|(_, stack)| stack.chunk_by(|a, b| a.1.number == b.1.number));
    layers.map(|layer| List::concat(&[layer])).try_to_list()
}

fn is_separator(byte: &u8) -> bool {
    SEPARATORS.contains(byte)
}

/// The number that starts at `at`, if it is a whole word.
fn number_at<'a>(name: &'a [u8], at: usize, stack: &'a [u8]) -> Option<Spot<'a>> {
    let digits = name[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (layer, after) = name.split_at(at + digits);
    let number = str::from_utf8(&layer[at..]).ok()?.parse::<u32>().ok()? as usize;
    let is_whole = after.first().is_none_or(|next| next.is_ascii() && !next.is_ascii_alphabetic());
    is_whole.then(|| Spot { stack, number, layer, rest: after.get(1..).unwrap_or_default() })
}

fn first_number(name: &[u8]) -> Option<Spot<'_>> {
    let starts = (0..name.len()).filter(|&at| at == 0 || is_separator(&name[at - 1]));
    starts
        .filter_map(|at| number_at(name, at, &name[..at.saturating_sub(1)]))
        .find(|spot| name.get(spot.layer.len()).is_none_or(is_separator))
}

fn after_prefix<'a>(name: &'a [u8], prefix: &'a [u8]) -> Option<Spot<'a>> {
    match name.strip_prefix(prefix)?.first().is_some_and(is_separator) {
        true => number_at(name, prefix.len() + 1, prefix),
        // "layer1" is no prefix of "layer10".
        false if prefix.last().is_some_and(u8::is_ascii_digit) => None,
        false => number_at(name, prefix.len(), prefix),
    }
}

fn is_surely_a_stack(members: &[(usize, Spot<'_>)]) -> bool {
    let (first, last) = (members[0].1, members[members.len() - 1].1);
    let word = first.stack.rsplit(is_separator).next();
    first.number != last.number || word.is_some_and(|word| STACK_WORDS.contains(&word))
}

/// Encoders run first and decoders last. The outermost word that says which counts.
fn turn(stack: &[u8]) -> usize {
    let of_word = |word: &[u8]| match word {
        [b'e', b'n', b'c', ..] => Some(0),
        [b'd', b'e', b'c', ..] => Some(2),
        _ => None,
    };
    stack.split(is_separator).find_map(of_word).unwrap_or(1)
}

/// Sorts as the name does, but with a shorter run of digits before a longer one.
fn natural_order(name: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
    let words = name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    words.map(|word| (if word[0].is_ascii_digit() { b'0' } else { word[0] }, word.len(), word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layers(names: &str, prefixes: &[&str]) -> String {
        let prefixes: Vec<_> = prefixes.iter().map(|prefix| prefix.as_bytes()).collect();
        let layers = group(names.split(' ').map(str::as_bytes), &prefixes).unwrap();
        let names: Vec<_> = layers.iter().map(|layer| layer[0].1.layer).collect();
        String::from_utf8(names.join(&b' ')).unwrap()
    }

    #[test]
    fn numbers_and_stacks_are_in_running_order() {
        assert_eq!(layers("h.10.w h.2.experts.7.w wte h.2.b", &[]), "h.2 h.10");
        assert_eq!(layers("dec.blk.0.w enc.blk.0.w mid.h.0.w", &[]), "enc.blk.0 mid.h.0 dec.blk.0");
        assert_eq!(layers("s10.0.w s2.0.w s10.1.w s2.1.w", &[]), "s2.0 s2.1 s10.0 s10.1");
        assert_eq!(layers("0.weight 2.weight", &[]), "0 2");
    }

    #[test]
    fn a_lone_number_beside_a_stack_is_no_layer() {
        assert_eq!(
            layers("features.0.w features.1.w classifier.1.w", &[]),
            "features.0 features.1"
        );
        assert_eq!(layers("layers.0.w classifier.1.w", &[]), "layers.0");
        assert_eq!(layers("net.1.w", &[]), "net.1");
        assert_eq!(layers("conv1.w 3d.w a.1_b.w a.99999999999.w", &[]), "");
    }

    #[test]
    fn prefixes_choose_and_order_the_stacks() {
        assert_eq!(layers("a.0.w b.0.w c.0.w", &["c", "a."]), "c.0 a.0");
        assert_eq!(layers("layer_10.w layer_9_b layer_norm.w", &["layer_"]), "layer_9 layer_10");
        assert_eq!(layers("b.0.w b.1st.w b.2ème.w", &["b"]), "b.0");
        assert_eq!(layers("layer1.0.w layer10.0.w", &["layer1"]), "layer1.0");
    }
}
