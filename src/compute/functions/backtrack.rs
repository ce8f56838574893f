//! A bounded backtracker, for finding the groups of a simple regex in ASCII text.
//!
//! Patterns for logs are mostly literals and runs of one class, such as `(\S+) \[([^\]]+)\]`. General engines keep
//! track of groups at every byte; this one crosses a run in a tight loop. It tries the choices in the regex's order
//! of preference, so its match is theirs, and it gives up after a fixed number of retries, so time stays linear.

use regex_automata::util::primitives::NonMaxUsize;
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

const MAX_STEPS: usize = 1000;
const MAX_RETRIES: usize = 256;

/// Where a group starts or ends.
pub type Slot = Option<NonMaxUsize>;

enum Step {
    Byte(u8),
    Run(Run),
    /// Notes the position in this slot.
    Save(usize),
    /// Goes on with the next step, and with this one if that fails.
    OrElse(usize),
    Jump(usize),
    AtStart,
    AtEnd,
}

/// Repeats of one class of ASCII characters, such as `\d{1,3}`.
struct Run {
    members: Box<[bool; 256]>,
    /// Set for a class such as `[^/]` or `.`, which lacks only this byte.
    only_excluded: Option<u8>,
    min: usize,
    max: usize,
    is_greedy: bool,
    /// Whether only the longest run can be followed by a match.
    is_possessive: bool,
}

/// What to do when a step fails.
enum Retry {
    /// Go on from `step` at the position `next`, then at each position from there to `last`.
    Resume {
        step: usize,
        next: usize,
        last: usize,
    },
    Restore {
        slot: usize,
        value: Slot,
    },
}

pub struct Backtracker {
    steps: Vec<Step>,
    retries: Vec<Retry>,
}

impl Backtracker {
    /// `None` if the regex is not simple enough.
    pub fn new(regex: &Hir) -> Option<Backtracker> {
        let mut steps = vec![Step::Save(0)];
        compile(regex, &mut steps)?;
        steps.push(Step::Save(1));
        for position in 0..steps.len() {
            let (current, later) = steps[position..].split_first_mut()?;
            if let Step::Run(run) = current {
                run.is_possessive = match later.iter().find(|step| !matches!(step, Step::Save(_))) {
                    Some(Step::Byte(byte)) => !run.members[*byte as usize],
                    Some(Step::AtEnd) => true,
                    Some(_) => false,
                    None => run.is_greedy,
                };
            }
        }
        Some(Backtracker { steps, retries: Vec::new() })
    }

    /// Whether this finds a match that begins at `start`, and has filled the slots. There may be one even if not.
    pub fn matches_at(&mut self, text: &[u8], start: usize, slots: &mut [Slot]) -> bool {
        self.retries.clear();
        slots.fill(None);
        let mut from = (0, start);
        for _ in 0..MAX_RETRIES {
            if self.advance(text, from, slots) {
                return true;
            }
            let Some(next) = self.next_choice(slots) else { return false };
            from = next;
        }
        false
    }

    /// Takes the preferred choices until the regex ends or a step fails.
    #[inline]
    fn advance(&mut self, text: &[u8], (mut next, mut at): (usize, usize), slots: &mut [Slot]) -> bool {
        while let Some(step) = self.steps.get(next) {
            next += 1;
            match step {
                Step::Byte(byte) if text.get(at) == Some(byte) => at += 1,
                Step::Run(run) => {
                    let rest = &text[at..text.len().min(at.saturating_add(run.max))];
                    let end = match run.only_excluded {
                        Some(excluded) => memchr::memchr(excluded, rest),
                        None => rest.iter().position(|&byte| !run.members[byte as usize]),
                    };
                    let longest = at + end.unwrap_or(rest.len());
                    let shortest = at + run.min;
                    if longest < shortest {
                        return false;
                    }
                    at = longest;
                    if !run.is_possessive && longest > shortest {
                        let choices = if run.is_greedy { (longest - 1, shortest) } else { (shortest + 1, longest) };
                        self.retries.push(Retry::Resume { step: next, next: choices.0, last: choices.1 });
                        at = if run.is_greedy { longest } else { shortest };
                    }
                }
                &Step::Save(slot) => {
                    if !self.retries.is_empty() {
                        self.retries.push(Retry::Restore { slot, value: slots[slot] });
                    }
                    slots[slot] = NonMaxUsize::new(at);
                }
                &Step::OrElse(step) => self.retries.push(Retry::Resume { step, next: at, last: at }),
                &Step::Jump(step) => next = step,
                Step::AtStart if at == 0 => {}
                Step::AtEnd if at == text.len() => {}
                Step::Byte(_) | Step::AtStart | Step::AtEnd => return false,
            }
        }
        true
    }

    /// The step and position of the latest choice that has not been tried.
    fn next_choice(&mut self, slots: &mut [Slot]) -> Option<(usize, usize)> {
        loop {
            match self.retries.pop()? {
                Retry::Restore { slot, value } => slots[slot] = value,
                Retry::Resume { step, next, last } => {
                    if next != last {
                        let next = if next < last { next + 1 } else { next - 1 };
                        self.retries.push(Retry::Resume { step, next, last });
                    }
                    return Some((step, next));
                }
            }
        }
    }
}

/// Appends the steps for a regex. `None` if it is not simple enough.
fn compile(regex: &Hir, steps: &mut Vec<Step>) -> Option<()> {
    match regex.kind() {
        HirKind::Empty => {}
        HirKind::Literal(literal) => steps.extend(literal.0.iter().map(|&byte| Step::Byte(byte))),
        HirKind::Class(_) => steps.push(run_of(regex, 1, 1, true)?),
        HirKind::Look(Look::Start) => steps.push(Step::AtStart),
        HirKind::Look(Look::End) => steps.push(Step::AtEnd),
        HirKind::Look(_) => return None,
        HirKind::Repetition(repetition) => compile_repetition(repetition, steps)?,
        HirKind::Capture(group) => {
            steps.push(Step::Save(2 * group.index as usize));
            compile(&group.sub, steps)?;
            steps.push(Step::Save(2 * group.index as usize + 1));
        }
        HirKind::Concat(parts) => parts.iter().try_for_each(|part| compile(part, steps))?,
        HirKind::Alternation(choices) => compile_choices(&choices.iter().collect::<Vec<_>>(), steps)?,
    }
    if steps.len() <= MAX_STEPS { Some(()) } else { None }
}

fn compile_repetition(repetition: &Repetition, steps: &mut Vec<Step>) -> Option<()> {
    let Repetition { min, max, greedy, ref sub } = *repetition;
    if let Some(run) = run_of(sub, min as usize, max.map_or(usize::MAX, |max| max as usize), greedy) {
        steps.push(run);
        return Some(());
    }
    match (min, max?) {
        (0, 1) if greedy => compile_choices(&[sub, &Hir::empty()], steps),
        (0, 1) => compile_choices(&[&Hir::empty(), sub], steps),
        (min, max) if min == max => (0..min).try_for_each(|_| compile(sub, steps)),
        _ => None,
    }
}

fn compile_choices(choices: &[&Hir], steps: &mut Vec<Step>) -> Option<()> {
    let (last, others) = choices.split_last()?;
    let mut exits = Vec::new();
    for choice in others {
        let fork = steps.len();
        steps.push(Step::OrElse(0));
        compile(choice, steps)?;
        exits.push(steps.len());
        steps.push(Step::Jump(0));
        steps[fork] = Step::OrElse(steps.len());
    }
    compile(last, steps)?;
    for exit in exits {
        steps[exit] = Step::Jump(steps.len());
    }
    Some(())
}

/// `None` unless the regex stands for one character.
fn run_of(regex: &Hir, min: usize, max: usize, is_greedy: bool) -> Option<Step> {
    let ranges: Vec<(usize, usize)> = match regex.kind() {
        HirKind::Class(Class::Unicode(class)) => class.iter().map(|r| (r.start() as usize, r.end() as usize)).collect(),
        HirKind::Class(Class::Bytes(class)) => class.iter().map(|r| (r.start() as usize, r.end() as usize)).collect(),
        HirKind::Literal(literal) if literal.0.len() == 1 => vec![(literal.0[0] as usize, literal.0[0] as usize)],
        _ => return None,
    };
    let mut members = Box::new([false; 256]);
    for byte in ranges.into_iter().flat_map(|(start, end)| start..=end.min(127)) {
        members[byte] = true;
    }
    let excluded: Vec<u8> = (0..128).filter(|&byte| !members[usize::from(byte)]).collect();
    let only_excluded = if let [byte] = excluded[..] { Some(byte) } else { None };
    Some(Step::Run(Run { members, only_excluded, min, max, is_greedy, is_possessive: false }))
}
