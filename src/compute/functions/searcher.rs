//! Compiled regexes, with the memory that one thread needs to search with them.

use std::ops::Range;

use foldhash::HashMap;
use regex_automata::meta::{Cache, Regex};
use regex_automata::util::{iter, syntax};
use regex_automata::{Input, Match, PatternID};
use regex_syntax::hir::{Hir, Look};

use super::backtrack::{Backtracker, Slot};
use super::call::Texts;

/// Decides whether a regex is tried with the backtracker first. With `None`, only the library searches.
fn choose_backtracker(regex: &Hir) -> Option<Backtracker> {
    // Without groups, the library's automaton is as fast.
    if regex.properties().explicit_captures_len() == 0 {
        return None;
    }
    Backtracker::new(regex)
}

pub struct Searcher {
    regex: Regex,
    cache: Cache,
    backtracker: Option<Backtracker>,
    /// Whether it can match only at the start, and so only once.
    is_anchored: bool,
    /// The groups of the latest match.
    slots: Vec<Slot>,
}

impl Searcher {
    pub fn new(pattern: &str) -> Result<Searcher, String> {
        let tree = syntax::parse(pattern).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => format!("bad regular expression: {}", error.kind()),
            regex_syntax::Error::Translate(error) => format!("bad regular expression: {}", error.kind()),
            error => format!("bad regular expression: {error}"),
        })?;
        let regex = Regex::builder().build_from_hir(&tree).or(Err("the regular expression is too large"))?;
        let slots = vec![None; regex.group_info().slot_len()];
        let is_anchored = tree.properties().look_set_prefix().contains(Look::Start);
        Ok(Searcher { is_anchored, cache: regex.create_cache(), backtracker: choose_backtracker(&tree), regex, slots })
    }

    /// How many groups there are, counting the whole match as group 0.
    pub fn group_count(&self) -> usize {
        self.slots.len() / 2
    }

    pub fn named_groups(&self) -> impl Iterator<Item = (usize, &str)> {
        let names = self.regex.group_info().pattern_names(PatternID::ZERO);
        names.enumerate().filter_map(|(group, name)| Some((group, name?)))
    }

    pub fn is_match(&mut self, text: &str) -> bool {
        self.regex.search_half_with(&mut self.cache, &Input::new(text).earliest(true)).is_some()
    }

    /// Finds the first match, for [`Searcher::group`].
    pub fn find(&mut self, text: &str) -> bool {
        self.search(&Input::new(text), text.is_ascii())
    }

    /// Calls `visit` after each match.
    pub fn find_all(&mut self, text: &str, mut visit: impl FnMut(&Searcher)) {
        let is_ascii = text.is_ascii();
        let mut matches = iter::Searcher::new(Input::new(text));
        let whole = |searcher: &Searcher| searcher.group(0).map(|range| Match::must(0, range));
        while matches.advance(|input| Ok(if self.search(input, is_ascii) { whole(self) } else { None })).is_some() {
            visit(self);
            if self.is_anchored {
                return;
            }
        }
    }

    /// Where a group of the latest match is, if it took part.
    #[inline]
    pub fn group(&self, group: usize) -> Option<Range<usize>> {
        Some(self.slots.get(2 * group)?.as_ref()?.get()..self.slots[2 * group + 1]?.get())
    }

    fn search(&mut self, input: &Input, is_ascii: bool) -> bool {
        if is_ascii
            && !input.is_done()
            && let Some(backtracker) = &mut self.backtracker
        {
            if backtracker.matches_at(input.haystack(), input.start(), &mut self.slots) {
                return true;
            }
            // The library is quick to find where a match starts, and slow only to find its groups.
            let Some(found) = self.regex.search_with(&mut self.cache, input) else { return false };
            if found.start() > input.start() && backtracker.matches_at(input.haystack(), found.start(), &mut self.slots)
            {
                return true;
            }
        }
        self.slots.fill(None);
        self.regex.search_slots_with(&mut self.cache, input, &mut self.slots).is_some()
    }
}

/// The names of a regex's named groups, in order: the fields of what `captures` gives.
pub fn capture_names(pattern: &str) -> Vec<String> {
    let Ok(searcher) = Searcher::new(pattern) else { return Vec::new() };
    searcher.named_groups().map(|(_, name)| name.to_owned()).collect()
}

/// The regexes that one thread has met at one call in a program.
#[derive(Default)]
pub struct SearcherCache {
    /// `None` for a pattern that is bad.
    compiled: Vec<Option<Searcher>>,
    positions: HashMap<Box<str>, usize>,
    /// The position of this call's pattern, if it has only one.
    constant: Option<usize>,
}

impl SearcherCache {
    const CAPACITY: usize = 256;

    /// Must come before the rows of each call.
    pub fn prepare(&mut self, patterns: Texts) {
        self.constant = patterns.constant().map(|pattern| self.position(pattern));
    }

    #[inline]
    pub fn get(&mut self, patterns: Texts, row: usize) -> Result<&mut Searcher, &'static str> {
        let position = self.constant.unwrap_or_else(|| self.position(patterns.get(row)));
        self.compiled[position].as_mut().ok_or("bad regular expression")
    }

    fn position(&mut self, pattern: &str) -> usize {
        if let Some(&position) = self.positions.get(pattern) {
            return position;
        }
        if self.compiled.len() == Self::CAPACITY {
            *self = SearcherCache::default();
        }
        self.positions.insert(pattern.into(), self.compiled.len());
        self.compiled.push(Searcher::new(pattern).ok());
        self.compiled.len() - 1
    }
}
