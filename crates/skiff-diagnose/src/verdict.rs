//! Weighs the signs that were seen into one cause.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::slice;

use crate::catalogue::{Cause, Severity, Sign, Symptom, Tool, Weight, catalogue};
use crate::diagnosis::{
    Confidence, Diagnosis, Finding, NONE, NONE_SUMMARY, Noise, Quote, UNKNOWN, UNKNOWN_SUMMARY,
};
use crate::read::{SignMatch, SignMatches};

/// Holds when a tool gave up.
const FAILED: &str = "failed";
/// Holds when there is any symptom that counts.
const TROUBLE: &str = "trouble";
#[cfg(test)]
pub const DERIVED_FACTS: [&str; 2] = [FAILED, TROUBLE];
/// The fact that something came up.
const SUCCESS: &str = "success";
/// The facts that skiff found a cluster's own programs down, and that one of them could not get its image.
const SYSTEM_DOWN: &str = "system-down";
const SYSTEM_PULL_FAILED: &str = "system-pull-failed";

const MOST_EVIDENCE: usize = 5;
const COLLECT_ANYWHERE: &str =
    "kubectl get pods -A; kubectl get events -A; journalctl -u kubelet -u containerd";

/// What the input showed.
struct Seen<'a> {
    matches: &'a SignMatches,
    facts: BTreeSet<&'static str>,
}

impl<'a> Seen<'a> {
    fn new(matches: &'a SignMatches) -> Self {
        let all = catalogue();
        let facts = all.facts.iter().map(|fact| (&fact.name, &fact.signs));
        let facts = (facts.chain(all.tools.iter().map(|tool| (&tool.name, &tool.signs))))
            .filter(|(_, signs)| signs.iter().any(|sign| matches.of(sign).is_some()))
            .map(|(name, _)| name.as_str());
        Self { matches, facts: facts.collect() }
    }

    /// Those of `signs` that appeared in the circumstances that they ask for, the weightiest first.
    fn among(&self, signs: &[Sign]) -> Vec<(Weight, &'a SignMatch)> {
        let holds = |fact: &String| self.facts.contains(fact.as_str());
        let mut seen: Vec<_> = (signs.iter())
            .filter(|sign| sign.with.iter().all(holds) && !sign.without.iter().any(holds))
            .filter_map(|sign| Some((sign.weight, self.matches.of(sign)?)))
            .collect();
        seen.sort_by_key(|&(weight, matched)| (Reverse(weight), matched.order));
        seen
    }

    fn first(&self, signs: &[Sign]) -> Option<&'a Quote> {
        self.among(signs).first().map(|(_, matched)| &matched.quote)
    }

    /// The lines that show the facts which the seen signs of `cause` depend on.
    fn context(&self, cause: &Cause) -> Vec<&'a Quote> {
        let seen = cause.signs.iter().filter(|sign| self.first(slice::from_ref(sign)).is_some());
        let needed: Vec<_> = seen.flat_map(|sign| &sign.with).collect();
        let facts = catalogue().facts.iter().filter(|fact| needed.contains(&&fact.name));
        facts.filter_map(|fact| self.first(&fact.signs)).collect()
    }

    fn harmless(&self) -> Vec<Noise> {
        let all = catalogue().harmless.iter();
        all.filter_map(|rule| Some(noise(self.first(&rule.signs)?, &rule.why))).collect()
    }

    /// The symptoms that count, the gravest and earliest first.
    fn symptoms(&self) -> Vec<(&'static Symptom, &'a Quote)> {
        let all = catalogue().symptoms.iter();
        let mut seen: Vec<_> =
            all.filter_map(|symptom| Some((symptom, self.first(&symptom.signs)?))).collect();
        seen.sort_by_key(|(symptom, _)| symptom.severity);
        let gravest = seen.first().map(|(symptom, _)| symptom.severity);
        // Mild symptoms count only where nothing speaks against them; see `Severity`.
        let mildest = match gravest {
            Some(Severity::Fatal | Severity::Stuck) => Severity::Passing,
            _ if self.facts.contains(SUCCESS) => Severity::Stuck,
            Some(Severity::Vague) if self.harmless().is_empty() => Severity::Vague,
            _ => Severity::Passing,
        };
        seen.retain(|(symptom, _)| symptom.severity <= mildest);
        seen
    }

    /// The causes with any sign, the best supported first.
    fn suspects(&self) -> Vec<Suspect<'a>> {
        // A workload's failed pull stays in the logs.
        let not_pulls = self.facts.contains(SYSTEM_DOWN) && !self.facts.contains(SYSTEM_PULL_FAILED);
        let mut suspects: Vec<_> = (catalogue().causes.iter())
            .filter(|cause| !(not_pulls && cause.stops_only_pulls))
            .filter_map(|cause| {
                let signs = self.among(&cause.signs);
                Some(Suspect { cause, weight: signs.first()?.0, signs })
            })
            .collect();
        suspects.sort_by_key(|suspect| {
            let support = suspect.signs.iter().filter(|(weight, _)| *weight > Weight::Hint).count();
            Reverse((suspect.weight, support, suspect.signs.len(), Reverse(suspect.signs[0].1.order)))
        });
        suspects
    }
}

struct Suspect<'a> {
    cause: &'static Cause,
    /// That of its best sign.
    weight: Weight,
    signs: Vec<(Weight, &'a SignMatch)>,
}

impl Suspect<'_> {
    fn explains(&self, other: &Self) -> bool {
        self.weight >= other.weight.max(Weight::Likely) && self.cause.explains.contains(&other.cause.id)
    }

    fn finding(&self, confidence: Confidence) -> Finding {
        finding(&self.cause.id, confidence, &self.cause.summary)
    }

    fn as_runner_up(&self) -> Finding {
        self.finding(if self.weight == Weight::Proof { Confidence::Medium } else { Confidence::Low })
    }
}

/// Names the best supported cause; failing that, `unknown` if there are symptoms, else `none`.
pub fn weigh(matches: &SignMatches) -> Diagnosis {
    let mut seen = Seen::new(matches);
    let symptoms = seen.symptoms();
    let gravest = symptoms.first().map(|&(symptom, _)| symptom);
    seen.facts.extend(gravest.map(|_| TROUBLE));
    seen.facts.extend(gravest.filter(|symptom| symptom.severity == Severity::Fatal).map(|_| FAILED));
    let tool = catalogue().tools.iter().find(|tool| seen.facts.contains(tool.name.as_str()));

    let mut diagnosis = Diagnosis {
        format: Diagnosis::FORMAT,
        cause: healthy(seen.facts.contains(SUCCESS)),
        tool: tool.map(|tool| tool.name.clone()),
        stage: gravest.map(|symptom| symptom.stage.clone()),
        evidence: Vec::new(),
        noise: Vec::new(),
        fix: "Nothing needs fixing.".to_owned(),
        others: Vec::new(),
        skipped: Vec::new(),
    };
    let mut suspects = seen.suspects();
    if let Some(root) = take_root(&mut suspects) {
        name_cause(&mut diagnosis, &root, &suspects);
        let signs = root.signs.iter().map(|(_, matched)| &matched.quote);
        diagnosis.evidence = distinct(signs.chain(seen.context(root.cause)));
        let consequences = symptoms.iter().filter(|(symptom, _)| symptom.severity != Severity::Vague);
        diagnosis.noise.extend(consequences.map(|(symptom, quote)| noise(quote, &symptom.why)));
    } else if gravest.is_some() || !matches.any_text {
        admit_ignorance(&mut diagnosis, gravest, tool);
        diagnosis.evidence = distinct(symptoms.iter().map(|&(_, quote)| quote));
        diagnosis.others = suspects.iter().map(Suspect::as_runner_up).collect();
    }
    diagnosis.noise.extend(seen.harmless());
    let mut quoted = diagnosis.evidence.clone();
    diagnosis.noise.retain(|noise| is_new(&mut quoted, &noise.quote));
    diagnosis
}

/// Removes the best supported cause that no other explains, if it has more than hints.
fn take_root<'a>(suspects: &mut Vec<Suspect<'a>>) -> Option<Suspect<'a>> {
    let named = |suspect: &Suspect<'_>| suspect.weight > Weight::Hint;
    let unexplained = |suspect: &Suspect<'a>| !suspects.iter().any(|other| other.explains(suspect));
    let root = suspects.iter().position(|suspect| named(suspect) && unexplained(suspect));
    root.or_else(|| suspects.iter().position(named)).map(|index| suspects.remove(index))
}

/// The `rest` are either effects of `root`, and so noise, or rivals that lower the confidence.
fn name_cause(diagnosis: &mut Diagnosis, root: &Suspect<'_>, rest: &[Suspect<'_>]) {
    let (effects, rivals): (Vec<_>, Vec<_>) = rest.iter().partition(|other| root.explains(other));
    let contested = rivals.iter().any(|rival| rival.weight == root.weight);
    diagnosis.cause = root.finding(match (root.weight, contested) {
        (Weight::Proof, false) => Confidence::High,
        (Weight::Proof, true) | (_, false) => Confidence::Medium,
        (_, true) => Confidence::Low,
    });
    diagnosis.fix = root.cause.fix_with(diagnosis.tool.as_deref()).to_owned();
    diagnosis.others = rivals.into_iter().map(Suspect::as_runner_up).collect();
    for effect in effects {
        let why = format!("Looks like {}, but {} has this effect too.", effect.cause.id, root.cause.id);
        diagnosis.noise.push(noise(&effect.signs[0].1.quote, &why));
    }
}

fn admit_ignorance(diagnosis: &mut Diagnosis, symptom: Option<&Symptom>, tool: Option<&Tool>) {
    let summary = match symptom {
        Some(_) => UNKNOWN_SUMMARY,
        None => "The input holds no text.",
    };
    let collect = symptom.and_then(|symptom| symptom.collect.as_deref());
    let collect = collect.or(tool.map(|tool| tool.collect.as_str())).unwrap_or(COLLECT_ANYWHERE);
    diagnosis.cause = finding(UNKNOWN, Confidence::Low, summary);
    diagnosis.fix = format!("Collect more with `{collect}`, and give the result to `skiff diagnose`.");
}

fn healthy(succeeded: bool) -> Finding {
    finding(NONE, if succeeded { Confidence::High } else { Confidence::Medium }, NONE_SUMMARY)
}

fn finding(id: &str, confidence: Confidence, summary: &str) -> Finding {
    Finding { id: id.to_owned(), confidence, summary: summary.to_owned() }
}

fn noise(quote: &Quote, why: &str) -> Noise {
    Noise { quote: quote.clone(), why: why.to_owned() }
}

fn distinct<'a>(quotes: impl Iterator<Item = &'a Quote>) -> Vec<Quote> {
    let mut quoted = Vec::new();
    quotes.filter(|quote| is_new(&mut quoted, quote)).take(MOST_EVIDENCE).cloned().collect()
}

/// Adds `quote` to `quoted` unless it is there.
fn is_new(quoted: &mut Vec<Quote>, quote: &Quote) -> bool {
    let new = !quoted.contains(quote);
    quoted.extend(new.then(|| quote.clone()));
    new
}
