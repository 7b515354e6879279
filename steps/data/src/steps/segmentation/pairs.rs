//! Which mask belongs to which image: their names differ in the same way for all.

use super::look::Look;
use super::names::{Name, Pattern, Words, names_masks, unpadded};
use crate::steps::files::{file_name, relative_name, walk};
use crate::wording::list;
use engine_core::{Error, Result, first_few};
use engine_formats::image::is_image;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

/// How many masks at the start, and how many throughout, are compared with every image.
const SAMPLED: usize = 6;
/// How many of a mask's most alike images each suggest a rule.
const MOST_ALIKE: usize = 32;
/// How many rules one folder can need, as with some masks in `_mask` and others in `_seg`.
const MOST_RULES: usize = 8;

/// The pattern of the images' names, and that of the masks'.
type Rule = [Pattern; 2];

/// The images and masks of one split.
#[derive(Default)]
pub struct Pairs {
    /// Each image with its mask.
    pub pairs: Vec<(PathBuf, PathBuf)>,
    /// Images without a mask.
    pub lone_images: Vec<PathBuf>,
    /// Masks without an image.
    pub lone_masks: Vec<PathBuf>,
    /// The patterns by which the names were paired.
    pub rules: Vec<Rule>,
}

impl Pairs {
    /// How names that differ were paired, and what is left out.
    pub fn notes(&self) -> Vec<String> {
        let differing = self.rules.iter().filter(|[images, masks]| images != masks);
        let note =
            |[images, masks]: &Rule| format!("the images named `{}` have the masks `{}`", images.0, masks.0);
        let mut notes: Vec<String> = differing.map(note).collect();
        if !self.lone_images.is_empty() {
            let shown = first_few(self.lone_images.iter().map(|image| image.display()), 5);
            notes.push(format!("left out {} image(s) without a mask: {shown}", self.lone_images.len()));
        }
        notes
    }
}

/// Pairs the files of a folder of images and a folder of masks, which may be the same. A pattern that is not
/// `given` is found from the names.
pub fn pair_up(folders: [&Path; 2], given: [Option<&Pattern>; 2]) -> Result<Pairs> {
    let (mut pool, mut found) = (Pool::new(folders, given)?, Pairs::default());
    let mut pairs = Vec::new();
    while found.rules.len() < MOST_RULES && !pool.left.iter().any(Vec::is_empty) {
        let rule = match given {
            [Some(_), Some(_)] => found.rules.is_empty().then(|| [Pattern::any(), Pattern::any()]),
            _ => pool.best_rule(pairs.is_empty())?,
        };
        let Some(rule) = rule else { break };
        let taken = pool.pairs(&rule);
        let used = BTreeSet::from_iter(taken.iter().flatten());
        pool.left.iter_mut().for_each(|left| left.retain(|file| !used.contains(file)));
        pairs.extend(&taken);
        found.rules.push(rule);
    }
    if pool.is_shared && pairs.is_empty() && Look::of(&pool.paths) > Look::Photo {
        // Masks, and a copy of them as the images.
        pairs.extend(pool.left[0].iter().map(|&file| [file, file]));
        pool.left = Default::default();
    } else if let Some(&[image, _]) = pairs.first().filter(|_| pool.is_shared) {
        let is_marked = |file: usize| names_masks(&file_name(&pool.paths[file]));
        let is_mask = |&file: &usize| {
            is_marked(file) && !is_marked(image)
                || found.rules.iter().any(|rule| pool.key(rule, 1, file).is_some())
        };
        let (masks, images) = pool.left[0].iter().copied().partition(is_mask);
        pool.left = [images, masks];
    }
    let path = |file: &usize| pool.paths[*file].clone();
    if pairs.is_empty() {
        let [image, mask] = [pool.left[0][0], pool.left[1][pool.left[1].len() - 1]].map(|file| path(&file));
        let cause =
            format!("no mask's name is like an image's, as with {} and {}", mask.display(), image.display());
        let cure = r#"set `image_names` and `mask_names` to patterns such as "*_photo" and "mask_*""#;
        return Err(Error::new(cause).hint(format!("{cure}; each image has one mask")));
    }
    for rule in &mut found.rules {
        rule.iter_mut()
            .zip(given)
            .for_each(|(own, given)| given.into_iter().for_each(|it| own.clone_from(it)));
    }
    pairs.sort_unstable();
    found.pairs = pairs.iter().map(|[image, mask]| (path(image), path(mask))).collect();
    [found.lone_images, found.lone_masks] = pool.left.each_ref().map(|left| left.iter().map(path).collect());
    Ok(found)
}

/// The files that are still without a partner.
#[derive(Default)]
struct Pool {
    paths: Vec<PathBuf>,
    names: Vec<Name>,
    /// Those that may be images, and those that may be masks.
    left: [Vec<usize>; 2],
    /// Whether any file may be either.
    is_shared: bool,
}

impl Pool {
    fn new(folders: [&Path; 2], given: [Option<&Pattern>; 2]) -> Result<Self> {
        let mut listed = Vec::new();
        for folder in folders {
            let name = |file: &PathBuf| Name {
                whole: relative_name(file, folder),
                stem: relative_name(&file.with_extension(""), folder),
            };
            listed.push(Vec::from_iter(walk(folder, is_image)?.into_iter().map(|file| (name(&file), file))));
        }
        // A step's ID knows folders by their content, so their paths must not decide this.
        let is_one_folder = listed[0].len() == listed[1].len()
            && listed[0].iter().zip(&listed[1]).all(|((name, file), (other_name, other))| {
                name.whole == other_name.whole
                    && (file == other || std::fs::read(file).ok() == std::fs::read(other).ok())
            });
        let mut pool = Self { is_shared: is_one_folder && given == [None, None], ..Self::default() };
        let rule = given.map(|pattern| pattern.cloned().unwrap_or_else(Pattern::any));
        for (side, files) in listed.into_iter().enumerate() {
            for (name, file) in files {
                let name = match key(&rule, side, &name, is_one_folder && !pool.is_shared) {
                    Some(key) if given[side].is_some() => Name { whole: key.clone(), stem: key },
                    Some(_) => name,
                    None => continue,
                };
                pool.left[side].push(pool.paths.len());
                pool.paths.push(file);
                pool.names.push(name);
            }
            if pool.left[side].is_empty() {
                let (folder, field) = (folders[side].display(), ["images", "masks"][side]);
                let named = given[side].map(|pattern| format!(" named `{}`", pattern.0)).unwrap_or_default();
                return Err(Error::new(format!("{folder} has no {field}{named}")).at(field));
            }
        }
        if pool.is_shared {
            pool.left[1] = pool.left[0].clone();
        } else if let Some([one, other]) = pool.namesakes() {
            let [one, other] = [one, other].map(|file| pool.paths[file].display());
            return Err(Error::new(format!("{one} and {other} are masks of the same image"))
                .hint(r#"set `mask_names` to a pattern with an extension, such as "*.png""#));
        }
        Ok(pool)
    }

    /// Two possible masks that differ only in their extension.
    fn namesakes(&self) -> Option<[usize; 2]> {
        let mut seen = HashMap::new();
        self.left[1].iter().find_map(|&file| Some([seen.insert(&self.names[file].stem, file)?, file]))
    }

    fn key(&self, rule: &Rule, side: usize, file: usize) -> Option<String> {
        key(rule, side, &self.names[file], self.is_shared)
    }

    fn pairs(&self, rule: &Rule) -> Vec<[usize; 2]> {
        let keyed =
            |side: usize| self.left[side].iter().filter_map(move |&it| Some((self.key(rule, side, it)?, it)));
        let mut masks: HashMap<String, usize> = keyed(1).collect();
        let (mut pairs, mut rest) = (Vec::new(), Vec::new());
        for (key, image) in keyed(0) {
            match masks.remove(&key) {
                Some(mask) => pairs.push([image, mask]),
                None => rest.push((key, image)),
            }
        }
        // Only now is `7` the same as `007`, as a folder may have both.
        let left = keyed(1).filter(|(key, _)| masks.contains_key(key));
        let mut masks: HashMap<String, usize> = left.map(|(key, mask)| (unpadded(&key), mask)).collect();
        pairs.extend(
            rest.into_iter().filter_map(|(key, image)| Some([image, masks.remove(&unpadded(&key))?])),
        );
        pairs
    }

    /// The rule that makes the most pairs. What is left after the first could be paired by chance, so there a
    /// mask's name must be its image's with a word such as `mask`.
    fn best_rule(&self, is_first: bool) -> Result<Option<Rule>> {
        let same_names = [Pattern::any(), Pattern::any()];
        let exact = if self.is_shared { 0 } else { self.pairs(&same_names).len() };
        let possible =
            if self.is_shared { self.left[0].len() / 2 } else { self.left[0].len().min(self.left[1].len()) };
        if exact > 0 && (2 * exact >= possible || !is_first) {
            return Ok(Some(same_names));
        }
        let least = if self.is_shared { possible / 4 } else { possible / 2 }.max(possible.min(2));
        let (mut best, mut best_score) = (BTreeMap::new(), (0, false));
        for rule in self.suggested_rules() {
            let is_marked = names_masks(&rule[1].0) != names_masks(&rule[0].0);
            let (pairs, is_plain) = (self.pairs(&rule), is_marked && rule[0] == Pattern::any());
            let score = (pairs.len(), is_marked);
            if pairs.len() <= exact || score < best_score || !(is_plain || is_first && pairs.len() >= least) {
                continue;
            }
            if score > std::mem::replace(&mut best_score, score) {
                best.clear();
            }
            best.entry(pairs).or_insert(rule);
        }
        if best.len() > 1 {
            let kinds = |side: usize| BTreeSet::from_iter(best.values().map(|rule| &rule[side].0));
            let (side, noun) = if kinds(1).len() > 1 { (1, "mask") } else { (0, "image") };
            return Err(Error::new(format!("the names pair up in several ways, so which are the {noun}s?"))
                .hint(format!("set `{noun}_names` to one of {}", list(kinds(side)))));
        }
        Ok(match best.pop_first() {
            Some((pairs, [one, other])) if self.is_shared && self.is_reversed([&one, &other], &pairs) => {
                Some([other, one])
            }
            Some((_, rule)) => Some(rule),
            None => (exact > 0).then_some(same_names),
        })
    }

    /// How some masks differ from the images whose names are most like theirs.
    fn suggested_rules(&self) -> BTreeSet<Rule> {
        let needs_extension = self.is_shared && self.namesakes().is_some();
        let words = |file: usize| {
            Words::of(if needs_extension { &self.names[file].whole } else { &self.names[file].stem })
        };
        let images: Vec<(usize, Words)> = self.left[0].iter().map(|&file| (file, words(file))).collect();
        let (masks, mut rules) = (self.left[1].iter(), BTreeSet::new());
        for &file in masks.clone().take(SAMPLED).chain(masks.clone().step_by(masks.len().div_ceil(SAMPLED))) {
            let mask = words(file);
            let others = images.iter().filter(|(other, _)| *other != file);
            let mut alike = Vec::from_iter(others.map(|(_, image)| (image.shared(&mask).len(), image)));
            alike.retain(|(shared, _)| *shared > 0);
            alike.sort_by_key(|(shared, _)| std::cmp::Reverse(*shared));
            let mut suggestions = alike.chunk_by(|a, b| a.0 == b.0).map(|level| {
                Vec::from_iter(level.iter().filter_map(|(_, image)| image.patterns(&mask)).take(MOST_ALIKE))
            });
            for mut rule in suggestions.find(|rules| !rules.is_empty()).unwrap_or_default() {
                if self.is_shared {
                    rule.sort_by_key(|pattern| (pattern.0.len(), pattern.clone()));
                }
                rules.insert(rule);
            }
        }
        rules
    }

    /// Whether the first kind of files in one folder are the masks, by their names or else by their pixels.
    fn is_reversed(&self, rule: [&Pattern; 2], pairs: &[[usize; 2]]) -> bool {
        let [first, second] = rule.map(|pattern| names_masks(&pattern.0));
        let look = |side: usize| Look::of(&Vec::from_iter(pairs.iter().map(|pair| &self.paths[pair[side]])));
        if first != second { first } else { look(0) > look(1) }
    }
}

/// A name's key on one side of a rule. In `one_folder`, a name that fits both patterns belongs to the longer.
fn key(rule: &Rule, side: usize, name: &Name, one_folder: bool) -> Option<String> {
    let (own, other) = (&rule[side], &rule[1 - side]);
    let is_others =
        one_folder && (other.0.len(), 1 - side) > (own.0.len(), side) && other.key(name).is_some();
    own.key(name).filter(|_| !is_others)
}
