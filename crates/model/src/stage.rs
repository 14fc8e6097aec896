//! A stage and its parts, and how a model is divided into stages.

use super::Pipeline;
use super::file::blame;
use super::format::layers::{self, Layer};
use super::format::{Tensor, check_limit, quoted};
use super::model::Model;
use super::piece::Piece;
use pool_base::{Address, Range};
use pool_error::{Cause, Code, Incident, Result};
use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

const MAX_STAGES: usize = 1 << 16;

pub struct Part {
    pub tensor: Tensor,
    /// How much of the tensor's name is the layer's.
    prefix_len: usize,
    /// Which of the pipeline's buffers it is in, and where. The plan sets both.
    pub buffer: usize,
    pub offset: usize,
}

impl Part {
    fn short_name(&self) -> &[u8] {
        &self.tensor.name.to_bytes()[self.prefix_len..]
    }

    /// The names that it goes by.
    pub fn names(&self) -> [&[u8]; 2] {
        [self.tensor.name.to_bytes(), self.short_name()]
    }
}

#[derive(Default)]
pub struct Counters {
    pub loads: AtomicU64,
    pub failed_loads: AtomicU64,
    pub bytes_read: AtomicU64,
    pub load_ns: AtomicU64,
    pub acquires: AtomicU64,
    pub wait_ns: AtomicU64,
}

/// Only its counters and its pieces' digests change once the pipeline exists.
#[derive(Default)]
pub struct Stage {
    pub(super) owner: Address,
    /// `None` for a model's resident tensors.
    pub index: Option<usize>,
    pub model: usize,
    pub path: Arc<CStr>,
    pub name: CString,
    pub layer: Option<usize>,
    pub header: Option<Box<[u8]>>,
    /// In order of name.
    pub parts: Vec<Part>,
    by_short_name: Vec<usize>,
    pub size: usize,
    pub(super) pieces: Vec<Piece>,
    pub counters: Counters,
}

impl Stage {
    pub fn pipeline(&self) -> &Pipeline {
        // SAFETY: a stage is reached only through its pipeline, which never moves.
        unsafe { &*self.owner.pointer() }
    }

    pub fn slot(&self) -> Option<usize> {
        self.index.map(|index| self.pipeline().board.slot_of(index))
    }

    pub fn part(&self, name: &[u8]) -> Result<&Part> {
        let by_short_name = |_| {
            let found = self
                .by_short_name
                .binary_search_by_key(&name, |&part| self.parts[part].short_name());
            found.map(|found| self.by_short_name[found])
        };
        let found = self.parts.binary_search_by_key(&name, |part| part.tensor.name.to_bytes());
        found.or_else(by_short_name).map(|found| &self.parts[found]).map_err(|_| {
            let others = match self.parts.first() {
                Some(first) => format!(
                    "the first of its {} is {}",
                    self.parts.len(),
                    quoted(first.short_name())
                ),
                None => "it has none".into(),
            };
            let cause = format_args!("{} has no part {}; {others}", self.label(), quoted(name));
            Incident::about(self.path.to_bytes(), Code::InvalidArgument, 0, cause)
        })
    }

    pub fn bytes_of(&self, name: &[u8]) -> Result<Range> {
        let (pipeline, part) = (self.pipeline(), self.part(name)?);
        if self.index.is_some_and(|index| !pipeline.board.is_held(index)) {
            return Err(Cause::InvalidState(
                "the stage is not held, so its slot may have another's bytes; acquire it first",
            )
            .into());
        }
        Ok(Range { start: pipeline.address_of(part), len: part.tensor.len })
    }

    fn label(&self) -> String {
        self.index.map_or("the set of resident tensors".into(), |index| format!("stage {index}"))
    }

    /// `parts` are in order of name.
    fn with_parts(self, parts: impl Iterator<Item = (Tensor, usize)>) -> Self {
        let part = |(tensor, prefix_len)| Part { tensor, prefix_len, buffer: 0, offset: 0 };
        let parts: Vec<_> = parts.map(part).collect();
        let mut by_short_name: Vec<_> = (0..parts.len()).collect();
        by_short_name.sort_by_key(|&part| parts[part].short_name());
        Self { size: parts.iter().map(|part| part.tensor.len).sum(), parts, by_short_name, ..self }
    }
}

/// A layer, with nothing borrowed from its model.
struct Outline {
    name: CString,
    number: usize,
    /// Each tensor's index in the model, and the length of its name's prefix.
    members: Vec<(usize, usize)>,
}

impl Outline {
    fn of(layer: &Layer<'_>, model: &Model) -> Self {
        let prefix_len =
            |index: usize, rest: &[u8]| model.tensors[index].name.count_bytes() - rest.len();
        Self {
            name: CString::new(layer[0].1.layer).expect("it is the start of a C string"),
            number: layer[0].1.number,
            members: layer
                .iter()
                .map(|&(index, spot)| (index, prefix_len(index, spot.rest)))
                .collect(),
        }
    }
}

fn layers_of<'a>(model: &'a Model, prefixes: &[&'a [u8]]) -> Vec<Layer<'a>> {
    let tensors = model.tensors.iter().filter(|_| model.may_have_layers);
    layers::group(tensors.map(|tensor| tensor.name.to_bytes()), prefixes)
}

/// The stages of a pass, and each model's resident tensors.
pub fn divide(models: Vec<Model>, prefixes: &[&[u8]]) -> Result<(Vec<Stage>, Vec<Stage>)> {
    let outlines = outline(&models, prefixes)?;
    let (mut stages, mut residents) = (Vec::new(), Vec::new());
    for (number, (model, layers)) in models.into_iter().zip(outlines).enumerate() {
        let Model { path, tensors, header, .. } = model;
        check_limit("stages in a pipeline", stages.len() + layers.len().max(1), MAX_STAGES)
            .map_err(|defect| blame(path.to_bytes(), defect))?;
        let blank = |index| Stage { index, model: number, path: path.clone(), ..Stage::default() };
        let mut tensors: Vec<_> = tensors.into_iter().map(Some).collect();
        let has_layers = !layers.is_empty();
        for Outline { name, number, members } in layers {
            let parts = members
                .into_iter()
                .filter_map(|(index, prefix_len)| Some((tensors[index].take()?, prefix_len)));
            stages.push(
                Stage { name, layer: Some(number), ..blank(Some(stages.len())) }.with_parts(parts),
            );
        }
        let mut others = tensors.into_iter().flatten().map(|tensor| (tensor, 0));
        if !has_layers {
            stages.push(Stage { header, ..blank(Some(stages.len())) }.with_parts(others.by_ref()));
        }
        residents.push(blank(None).with_parts(others));
    }
    Ok((stages, residents))
}

fn outline(models: &[Model], prefixes: &[&[u8]]) -> Result<Vec<Vec<Outline>>> {
    let mut unmatched = prefixes.to_vec();
    let outline_model = |model| {
        let layers = layers_of(model, prefixes);
        layers.iter().for_each(|layer| unmatched.retain(|&prefix| prefix != layer[0].1.stack));
        layers.iter().map(|layer| Outline::of(layer, model)).collect()
    };
    let outlines = models.iter().map(outline_model).collect();
    let Some(prefix) = unmatched.first() else { return Ok(outlines) };
    let model = models.iter().find(|model| model.may_have_layers).unwrap_or(&models[0]);
    let way_out = match layers_of(model, &[]).first() {
        Some(layer) => format!("its first layer has {}", quoted(layer[0].1.stack)),
        None => "leave it NULL to have the model as one stage".into(),
    };
    let cause =
        format_args!("no tensor has a number after the layer_prefix {}; {way_out}", quoted(prefix));
    Err(Incident::about(model.path.to_bytes(), Code::InvalidArgument, 0, cause))
}
