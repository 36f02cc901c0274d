//! Finds the catalogue's signs in a stream, through a window of fixed size.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::LazyLock;

use memchr::{memchr_iter, memchr2, memrchr2};

use super::phrases::Phrases;
use super::squash::Squashed;
use crate::catalogue::{Sign, catalogue};
use crate::diagnosis::Quote;
use crate::text::{excerpt, printable};

const WINDOW: usize = 256 * 1024;
/// Written bytes on each side of a window that only give context.
const MARGIN: usize = 4096;
/// Squashed bytes on each side of a phrase that its patterns see.
const CONTEXT: usize = 800;
/// Windows after which the search is first narrowed.
const NARROW_FROM: u64 = 4;
/// Characters in a quote.
const QUOTE: usize = 600;

/// The phrases that are being looked for, and the sign of each.
struct Search {
    phrases: Phrases,
    signs: Vec<&'static Sign>,
}

static FULL_SEARCH: LazyLock<Search> = LazyLock::new(|| Search::for_unseen(&SignMatches::default()));

impl Search {
    fn for_unseen(matches: &SignMatches) -> Self {
        let unseen = catalogue().signs().filter(|sign| matches.of(sign).is_none());
        let phrases = unseen.flat_map(|sign| sign.text.iter().map(move |text| (text, sign)));
        let (texts, signs) =
            phrases.map(|(text, sign)| (Squashed::of(text.as_bytes()).text().to_vec(), sign)).unzip();
        Self { phrases: Phrases::new(texts), signs }
    }
}

/// The first appearance of a sign.
#[derive(Debug, Clone)]
pub struct SignMatch {
    pub quote: Quote,
    /// Counts up through the input.
    pub order: usize,
    count: usize,
}

#[derive(Debug, Default)]
pub struct SignMatches {
    by_key: Vec<Option<SignMatch>>,
    total: usize,
    /// Whether the input held any text at all.
    pub any_text: bool,
}

impl SignMatches {
    /// Present if `sign` appeared as often as it must.
    pub fn of(&self, sign: &Sign) -> Option<&SignMatch> {
        self.by_key.get(sign.key.0)?.as_ref().filter(|seen| seen.count >= sign.times)
    }

    fn add(&mut self, sign: &Sign, quote: impl FnOnce() -> Quote) {
        self.by_key.resize(self.by_key.len().max(sign.key.0 + 1), None);
        self.total += 1;
        let first = || SignMatch { quote: quote(), order: self.total, count: 0 };
        self.by_key[sign.key.0].get_or_insert_with(first).count += 1;
    }
}

#[derive(Default)]
pub struct Scanner {
    pub matches: SignMatches,
    written: Vec<u8>,
    squashed: Squashed,
    /// Leaves out the signs that a long input has already shown, which are the ones that it keeps repeating.
    narrowed: Option<Search>,
    windows: u64,
}

impl Scanner {
    /// Scans all of `input`. What came before a read error still counts.
    pub fn scan(&mut self, file: &str, mut input: impl Read) -> io::Result<()> {
        self.written.clear();
        let (mut start, mut first_line) = (0, 1);
        loop {
            let wanted = WINDOW - self.written.len();
            let read = input.by_ref().take(wanted as u64).read_to_end(&mut self.written);
            if !read.as_ref().is_ok_and(|&count| count == wanted) {
                self.scan_window(file, first_line, start..self.written.len());
                return read.map(drop);
            }
            self.scan_window(file, first_line, start..WINDOW - MARGIN);
            let done = WINDOW - 2 * MARGIN;
            first_line += line_ends(&self.written[..done]);
            self.written.drain(..done);
            start = MARGIN;
            self.windows += 1;
            if self.windows >= NARROW_FROM && self.windows.is_power_of_two() {
                self.narrowed = Some(Search::for_unseen(&self.matches));
            }
        }
    }

    /// Records the signs whose phrases start in the `own` part of the window.
    fn scan_window(&mut self, file: &str, first_line: u64, own: Range<usize>) {
        let Self { matches, written, squashed, narrowed, .. } = self;
        squashed.fill(written);
        let text = squashed.text();
        matches.any_text |= !text.is_empty();
        let own = squashed.squashed_offset(written, own.start)..squashed.squashed_offset(written, own.end);
        let Search { phrases, signs } = narrowed.as_ref().unwrap_or(&FULL_SEARCH);
        let mut hits = Vec::new();
        phrases.find(text, |phrase, hit| {
            if matches.of(signs[phrase]).is_none() && own.contains(&hit.start) {
                hits.push((hit, signs[phrase]));
            }
        });
        hits.sort_by_key(|(hit, _)| hit.start);
        for (hit, sign) in hits {
            if matches.of(sign).is_some() {
                continue;
            }
            let left = &text[hit.start.saturating_sub(CONTEXT)..hit.start];
            let right = &text[hit.end..text.len().min(hit.end + CONTEXT)];
            let end = || written.len().min(squashed.written_offset(written, hit.end - 1) + 1);
            if sign.fits(left, right, || &written[end()..]) {
                matches.add(sign, || {
                    let start = squashed.written_offset(written, hit.start);
                    let line = first_line + line_ends(&written[..start]);
                    Quote { file: printable(file), line, text: quote(written, start..end()) }
                });
            }
        }
    }
}

fn line_ends(text: &[u8]) -> u64 {
    memchr_iter(b'\n', text).count() as u64
}

/// The line that holds `phrase`, or the part of a long line round it.
fn quote(written: &[u8], phrase: Range<usize>) -> String {
    let before = &written[phrase.start.saturating_sub(MARGIN)..phrase.start];
    let before = &before[memrchr2(b'\n', b'\r', before).map_or(0, |at| at + 1)..];
    let after = &written[phrase.end..written.len().min(phrase.end + MARGIN)];
    let end = phrase.end + memchr2(b'\n', b'\r', after).unwrap_or(after.len());
    let line = String::from_utf8_lossy(&written[phrase.start - before.len()..end]);
    excerpt(&line, &String::from_utf8_lossy(&written[phrase]), QUOTE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose_texts;

    #[test]
    fn a_narrowed_search_still_finds_new_signs() {
        let noise = format!("{:4000}cni plugin not initialized\n", "").repeat(6 * WINDOW / 4000);
        let diagnosis = diagnose_texts([("log", noise + "port is already allocated")]);
        assert_eq!((diagnosis.cause.id.as_str(), diagnosis.noise[0].quote.line), ("port-in-use", 1));
    }

    #[test]
    fn a_message_is_found_on_its_line_wherever_a_window_ends() {
        let message = "inotify_add_watch /sys/fs/cgroup/a: no space left on device\n";
        for edge in [WINDOW - MARGIN, WINDOW] {
            for lines in (edge - message.len() - 8..edge + 8).step_by(12).map(|offset| offset / 4) {
                let diagnosis =
                    diagnose_texts([("log", "abc\n".repeat(lines) + message + &"abc\n".repeat(4000))]);
                assert_eq!(diagnosis.cause.id, "inotify-limit");
                assert_eq!(diagnosis.evidence[0].line, lines as u64 + 1);
                assert_eq!(diagnosis.evidence[0].text, message.trim_end());
            }
        }
    }
}
