//! Image files into a column, decoded on all cores.

use super::unreadable::Unreadable;
use crate::dataset::schema::Storage;
use crate::image_size::Size;
use crate::preprocessing::image::{ImageInput, levels_column};
use crate::{DatasetWriter, Split};
use engine_core::machine::{self, MemoryUse};
use engine_core::{Context, Result};
use engine_formats::image::{self, Fit, Header, Levels};
use engine_formats::map_in_order;
use ndarray::ArrayView2;
use rayon::prelude::*;
use std::path::PathBuf;

/// The side at which images of different sizes are stored, unless they are all smaller.
const USUAL_SIDE: usize = 224;

/// How many images each thread may be ahead of the one that is written.
pub(super) const IN_FLIGHT: usize = 4;

/// Adds a column of images to a step's dataset. Those that cannot be read become blank rows.
pub(super) fn store_images(
    writer: &mut DatasetWriter,
    column: &str,
    files: &[PathBuf],
    size: Option<Size>,
    fit: Fit,
    context: &Context,
    unreadable: &mut Unreadable,
) -> Result<()> {
    let images = ImageFiles::open(files, Some(context), unreadable);
    images.write(
        writer,
        column,
        Stored { shape: images.common_shape(size), fit, has_levels: true },
        unreadable,
    )
}

/// Adds a column of new images, which take the same way as those that the model was trained on.
pub(super) fn write_new_images(
    writer: &mut DatasetWriter,
    image: &ImageInput,
    files: &[PathBuf],
    fit: Fit,
) -> Result<Unreadable> {
    let mut unreadable = Unreadable::default();
    let stored = Stored { shape: image.stored_shape(), fit, has_levels: image.levels.is_some() };
    ImageFiles::open(files, None, &mut unreadable).write(writer, &image.column, stored, &mut unreadable)?;
    Ok(unreadable)
}

/// Adds the levels of a column of images, unless all have 8 bits.
fn write_levels(writer: &mut DatasetWriter, images: &str, levels: &[[f32; 2]]) -> Result<()> {
    if levels.iter().all(|[low, _]| low.is_nan()) {
        return Ok(());
    }
    writer.arrays(&levels_column(images), ArrayView2::from(levels).into_dyn())?;
    writer.note(&levels_column(images))
}

/// Adds the levels of a column of joined `parts`, if only some of those have images of more than 8 bits.
pub(super) fn join_partial_levels(writer: &mut DatasetWriter, images: &str, parts: &[Split]) -> Result<()> {
    let own = Vec::from_iter(parts.iter().map(|part| part.arrays(&levels_column(images)).ok()));
    if own.iter().all(Option::is_some) || own.iter().all(Option::is_none) {
        return Ok(());
    }
    let levels = own.into_iter().zip(parts).flat_map(|(own, part)| {
        own.map_or_else(|| vec![f32::NAN; 2 * part.len()], |own| own.into_raw_vec_and_offset().0)
    });
    write_levels(writer, images, Vec::from_iter(levels).as_chunks().0)
}

/// How images are stored.
#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub shape: [usize; 3],
    pub fit: Fit,
    /// Whether those of more than 8 bits keep their levels.
    pub has_levels: bool,
}

/// A file for each row, with its header if that can be read.
pub(super) struct ImageFiles<'a> {
    pub files: &'a [PathBuf],
    pub headers: Vec<Option<Header>>,
    context: Option<&'a Context>,
}

impl<'a> ImageFiles<'a> {
    pub fn open(files: &'a [PathBuf], context: Option<&'a Context>, unreadable: &mut Unreadable) -> Self {
        let headers: Vec<_> = files.par_iter().map(|file| image::header(file)).collect();
        let headers = headers.into_iter().enumerate();
        let headers = headers.map(|(row, header)| header.map_err(|fault| unreadable.add(row, fault)).ok());
        Self { files, headers: headers.collect(), context }
    }

    /// The shape in which to store them: `size`, else the one that they share, else a square. It is grey only
    /// if all of them are.
    pub fn common_shape(&self, size: Option<Size>) -> [usize; 3] {
        let shapes = || self.headers.iter().flatten().map(Header::shape);
        let largest = |axis: usize| shapes().map(|shape| shape[axis]).max().unwrap_or(1);
        let own = [largest(0), largest(1)];
        let fallback = if shapes().all(|shape| shape[..2] == own) {
            own
        } else {
            [own[0].max(own[1]).min(USUAL_SIDE); 2]
        };
        let [height, width] = size.map_or(fallback, |size| size.0);
        [height, width, largest(2)]
    }

    pub fn write(
        &self,
        writer: &mut DatasetWriter,
        column: &str,
        Stored { shape, fit, has_levels }: Stored,
        unreadable: &mut Unreadable,
    ) -> Result<()> {
        let mut levels: Vec<[f32; 2]> = Vec::new();
        let read = |file: &PathBuf| match has_levels {
            true => image::read_with_levels(file, shape, fit),
            false => image::read(file, shape, fit).map(|pixels| (pixels, None)),
        };
        let pixels = writer.span(|writer| {
            let memory = |header: &Header| header.memory(shape, fit);
            self.decode("images", shape, memory, read, |row, image| {
                let image = image.and_then(|image| image.map_err(|fault| unreadable.add(row, fault)).ok());
                let (pixels, own) = image.unwrap_or_else(|| (ndarray::Array3::zeros(shape), None));
                levels.push(own.map_or([f32::NAN; 2], |Levels(own)| own));
                writer.append(&pixels.into_raw_vec_and_offset().0)
            })
        })?;
        writer.add(column, self.files.len(), Storage::Image { shape, pixels })?;
        write_levels(writer, column, &levels)
    }

    /// Decodes every file, only to find those that cannot be.
    pub fn check(&self, unreadable: &mut Unreadable) -> Result<()> {
        let (shape, fit) = ([1; 3], Fit::Stretch);
        let fault = |file: &PathBuf| image::read(file, shape, fit).err();
        self.decode(
            "images",
            shape,
            |header| header.memory(shape, fit),
            fault,
            |row, fault| {
                fault.flatten().into_iter().for_each(|fault| unreadable.add(row, fault));
                Ok(())
            },
        )
    }

    /// Runs `work` on each file that has a header, as many at a time as fit in memory, and hands over each row
    /// in order. The work takes `memory`, and its result has a byte for each place in `shape`.
    pub fn decode<T: Send>(
        &self,
        noun: &'static str,
        shape: [usize; 3],
        memory: impl Fn(&Header) -> u64,
        work: impl Fn(&PathBuf) -> T + Sync,
        mut consume: impl FnMut(usize, Option<T>) -> Result<()> + Send,
    ) -> Result<()> {
        let (threads, in_flight) = self.plan(shape, memory)?;
        let progress = self.context.map(|context| context.progress(self.files.len() as u64, noun));
        let mut run = || {
            let work = |row: usize| (row, self.headers[row].map(|_| work(&self.files[row])));
            map_in_order(0..self.files.len(), in_flight, work, |(row, result)| {
                self.context.map_or(Ok(()), Context::stop_if_interrupted)?;
                progress.iter().for_each(|progress| progress.advance(1));
                consume(row, result)
            })
        };
        if threads == rayon::current_num_threads() {
            return run();
        }
        rayon::ThreadPoolBuilder::new().num_threads(threads).build()?.install(run)
    }

    /// The threads to use, and how many results each may have waiting. A lack of memory is never a file's fault,
    /// as skipping that file would make the dataset depend on the machine.
    fn plan(&self, shape: [usize; 3], memory: impl Fn(&Header) -> u64) -> Result<(usize, usize)> {
        let limit = self.context.map_or_else(machine::available_memory, Context::memory_limit);
        let needs = self.headers.iter().zip(self.files).filter_map(|(header, file)| {
            Some((memory(header.as_ref()?) + file.metadata().map_or(0, |it| it.len()), file))
        });
        let Some((most, file)) = needs.max() else { return Ok((1, 1)) };
        let ([height, width, _], result) = (shape, shape.iter().product::<usize>() as u64);
        let cure = if 3 * result > most && self.context.is_some() {
            "set a smaller `size`"
        } else {
            "use smaller images"
        };
        let need = MemoryUse {
            what: format!("{} at {width}x{height}", file.display()),
            bytes: most,
            cure: cure.into(),
        };
        machine::require_memory("reading images", &[need], limit)?;
        let (share, threads) = (self.context.map_or(limit, Context::memory), rayon::current_num_threads());
        if threads as u64 * (most + IN_FLIGHT as u64 * result) <= share {
            return Ok((threads, IN_FLIGHT));
        }
        Ok(((share / most).clamp(1, threads as u64) as usize, 1))
    }
}
