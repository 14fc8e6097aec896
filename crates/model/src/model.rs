//! Opens the files that the caller's paths name, and lists what each model holds.

use super::file::{ModelFile, blame};
use super::format::{
    self, Defect, MAX_TENSORS, Tensor, check_limit, gguf, quoted, safetensors, tvn,
};
use super::paths::{Format, Shard, split_folder};
use pool_error::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::sync::Arc;

const MAX_FILES: usize = 1 << 16;
/// This also keeps every sum of sizes from overflowing.
const MAX_BYTES: usize = 1 << 44;

pub struct Model {
    pub path: Arc<CStr>,
    pub tensors: Vec<Tensor>,
    pub header: Option<Box<[u8]>>,
    pub may_have_layers: bool,
}

#[derive(Default)]
pub struct Catalogue {
    pub files: Vec<ModelFile>,
    pub models: Vec<Model>,
    is_direct: bool,
    tensor_count: usize,
    bytes: usize,
}

impl Catalogue {
    pub fn open(paths: &[&[u8]], is_direct: bool) -> Result<Self> {
        if let Some(&excess) = paths.get(MAX_FILES) {
            check_limit("files in a pipeline", paths.len(), MAX_FILES)
                .map_err(|defect| blame(excess, defect))?;
        }
        let mut catalogue = Self { is_direct, ..Self::default() };
        // The last model's shards that the list has not named yet.
        let mut unnamed = BTreeSet::new();
        for &path in paths {
            if !unnamed.remove(path) {
                let first = catalogue.files.len();
                let model = catalogue.open_model(path)?;
                catalogue.models.push(model);
                let shards =
                    catalogue.files[first..].iter().map(|file| file.path.to_bytes().to_vec());
                unnamed = shards.filter(|shard| shard != path).collect();
            }
        }
        Ok(catalogue)
    }

    fn open_model(&mut self, path: &[u8]) -> Result<Model> {
        let (file, format) = (ModelFile::open(path, self.is_direct)?, Format::of(path));
        let (name, mut header) = (file.path.clone(), None);
        let mut tensors = match format {
            Format::Raw => {
                let data = file.parse(|_, len| Ok(Tensor::bytes(c"data", 0, len)))?;
                self.keep(file, vec![data])?
            }
            Format::Tvn => {
                let tvn = file.parse(|reader, len| tvn::parse(reader, len))?;
                header = Some(tvn.header.into());
                self.keep(file, tvn.parts.into())?
            }
            Format::Safetensors => self.open_safetensors(&shards_of(path)?)?,
            Format::SafetensorsIndex => self.open_index(&file)?,
            Format::Gguf => self.open_gguf(&shards_of(path)?)?,
        };
        tensors.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(pair) = tensors.windows(2).find(|pair| pair[0].name == pair[1].name) {
            let twice = Defect::invalid(format_args!("it has {} twice", pair[0].label()));
            return Err(blame(path, twice));
        }
        let may_have_layers = !matches!(format, Format::Raw | Format::Tvn);
        Ok(Model { path: name, tensors, header, may_have_layers })
    }

    /// Adds a file to the pipeline, and marks its tensors as being in it.
    fn keep(&mut self, file: ModelFile, mut tensors: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.tensor_count += tensors.len();
        self.bytes = self.bytes.saturating_add(file.len);
        check_limit("tensors in a pipeline", self.tensor_count, MAX_TENSORS)
            .and(check_limit("files in a pipeline", self.files.len() + 1, MAX_FILES))
            .and(check_limit("bytes in a pipeline", self.bytes, MAX_BYTES))
            .map_err(|defect| blame(file.path.to_bytes(), defect))?;
        tensors.iter_mut().for_each(|tensor| tensor.file = self.files.len());
        self.files.push(file);
        Ok(tensors)
    }

    fn open_safetensors(&mut self, shards: &[Vec<u8>]) -> Result<Vec<Tensor>> {
        let mut tensors = Vec::new();
        for path in shards {
            let file = ModelFile::open(path, self.is_direct)?;
            let found = file.parse(|reader, len| safetensors::parse(reader, len))?;
            tensors.append(&mut self.keep(file, found)?);
        }
        Ok(tensors)
    }

    fn open_index(&mut self, index: &ModelFile) -> Result<Vec<Tensor>> {
        let refuse = |cause: String| blame(index.path.to_bytes(), Defect::Invalid(cause));
        let weight_map = index.parse(|reader, len| safetensors::parse_index(reader, len))?;
        let homes: BTreeMap<_, _> =
            weight_map.iter().map(|(name, shard)| (name.as_bytes(), shard.as_bytes())).collect();
        let (folder, mut tensors) = (split_folder(index.path.to_bytes()).0, Vec::new());
        for &shard in homes.values().collect::<BTreeSet<_>>() {
            if !stays_in_folder(shard) {
                return Err(refuse(format!(
                    "it names {}, which is outside its folder",
                    quoted(shard)
                )));
            }
            // Where two shards have a tensor, the index says which counts.
            let is_at_home = |tensor: &Tensor| {
                homes.get(tensor.name.to_bytes()).is_none_or(|&home| home == shard)
            };
            let found = self.open_safetensors(&[[folder, shard].concat()])?;
            tensors.extend(found.into_iter().filter(is_at_home));
        }
        let found: BTreeSet<_> = tensors.iter().map(|tensor| tensor.name.to_bytes()).collect();
        match homes.iter().find(|(name, _)| !found.contains(*name)) {
            Some((name, shard)) => Err(refuse(format!(
                "it puts tensor {} in {}, which lacks it",
                quoted(name),
                quoted(shard)
            ))),
            None if homes.is_empty() => Err(refuse("its weight_map is empty".into())),
            None => Ok(tensors),
        }
    }

    fn open_gguf(&mut self, shards: &[Vec<u8>]) -> Result<Vec<Tensor>> {
        let (mut tensors, mut promised) = (Vec::new(), None);
        for (number, path) in shards.iter().enumerate() {
            let file = ModelFile::open(path, self.is_direct)?;
            let gguf::Gguf { tensors: found, split } =
                file.parse(|reader, len| gguf::parse(reader, len))?;
            // A file that was merged from shards has a count of 0.
            if let Some(count @ 1..) = split.files {
                let said = split.number.unwrap_or(number as u64);
                if (said, count) != (number as u64, shards.len() as u64) {
                    let said = said.saturating_add(1);
                    return Err(blame(
                        path,
                        Defect::invalid(format_args!(
                            "it is part {said} of {count} of a split model, so its name must end in -{said:05}-of-{count:05}.gguf"
                        )),
                    ));
                }
                promised = promised.or(split.tensors);
            }
            tensors.append(&mut self.keep(file, found)?);
        }
        match promised {
            Some(count) if count != tensors.len() as u64 => Err(blame(
                &shards[0],
                Defect::invalid(format_args!(
                    "it says that the model has {count} tensors, but the parts have {}; they may be from different downloads",
                    tensors.len()
                )),
            )),
            _ => Ok(tensors),
        }
    }
}

/// All the files of the model that `path` is one of.
fn shards_of(path: &[u8]) -> Result<Vec<Vec<u8>>> {
    let Some(shard) = Shard::of(path) else { return Ok(vec![path.to_vec()]) };
    format::check_limit("files in a pipeline", shard.count, MAX_FILES)
        .map_err(|defect| blame(path, defect))?;
    // A few models have a shard 0 as well.
    let first = usize::from(!Path::new(OsStr::from_bytes(&shard.sibling(0))).exists());
    Ok((first..=shard.count).map(|number| shard.sibling(number)).collect())
}

fn stays_in_folder(name: &[u8]) -> bool {
    let mut components = Path::new(OsStr::from_bytes(name)).components();
    components.all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
}
