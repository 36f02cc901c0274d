//! `enable`: render, record, apply, wait until it works; on failure, take everything back.

use anyhow::{Context, Result, bail, ensure};
use skiff_process::step;
use skiff_spec::layout;

use super::apply::Step;
use super::edits::fields_of;
use super::health::{Check, switch_stamp};
use super::identity::{DEFINITION, NAMESPACE};
use super::readiness::takes_time;
use super::record::{Record, State};
use super::render::{Objects, Template};
use super::wait::Deadline;
use super::watcher::{Sight, Watcher};
use super::workloads::{pods_of, restart_stuck};
use super::{Engine, Identity, Outcome};
use crate::addon::definition::Presence;
use crate::{Addon, Request};

/// What `enable` is to do to one add-on, and what that was like before.
pub(super) struct Attempt {
    /// What was in the cluster; `None` if nothing was recorded.
    pub earlier: Option<Record>,
    pub record: Record,
    /// The stages of [`Objects`].
    before: Vec<Step>,
    main: Vec<Step>,
    after: Vec<Step>,
}

impl Attempt {
    pub(super) fn steps(&self) -> impl DoubleEndedIterator<Item = &Step> {
        self.before.iter().chain(&self.main).chain(&self.after)
    }
}

impl Engine<'_> {
    /// Makes the add-on work, with those that it requires. On failure all of them are as they were.
    pub fn enable(&self, request: &Request) -> Result<Outcome> {
        if request.addon.definition.presence == Presence::Always {
            return Ok(Outcome::Unchanged);
        }
        let _lock = self.lock()?;
        let mut attempts = Vec::new();
        self.enable_with_requirements(request, &[], &mut attempts)
            .map_err(|error| self.roll_back_all(&attempts, error, &request.addon.name))
    }

    /// `chain` holds the add-ons that are waiting for this one.
    fn enable_with_requirements(
        &self,
        request: &Request,
        chain: &[&str],
        attempts: &mut Vec<Attempt>,
    ) -> Result<Outcome> {
        let addon = &request.addon;
        ensure!(
            !chain.contains(&addon.name.as_str()),
            "{} require each other; take one out of the other's `requires`",
            chain.join(" and ")
        );
        let earlier = self.record(&addon.name)?;
        let enabled = earlier.as_ref().filter(|record| record.is_on());
        if let Some(other) = enabled.filter(|record| record.repository != addon.repository) {
            bail!("{}/{} is enabled; disable it first", other.repository, other.name);
        }
        if let Some(copy) = addon.edited_copy() {
            self.reporter.note(&format!("Using the edited copy of {} in {}", addon.name, copy.display()));
        }
        if addon.has_hooks() {
            return self.enable_by_hook(request);
        }
        let by_user = enabled.filter(|record| !record.only_required);
        let only_required = !chain.is_empty() && by_user.is_none();
        let kept = by_user.map(|record| record.arguments.clone()).unwrap_or_default();
        if request.given.is_none() && !kept.is_empty() {
            self.reporter
                .note(&format!("{} keeps its earlier arguments; --defaults drops them.", addon.name));
        }
        // An add-on that requires this one does not take away the arguments that the user gave it.
        let arguments = request.given.clone().filter(|_| chain.is_empty() || only_required).unwrap_or(kept);
        let template = self.template(addon, request.values(&arguments)?)?;
        let requires = self.enable_requirements(&template, &[chain, &[&addon.name]].concat(), attempts)?;
        let (name, repository) = (addon.name.clone(), addon.repository.clone());
        let record = Record {
            name,
            repository,
            state: State::Enabling,
            arguments,
            only_required,
            requires,
            ..Record::default()
        };
        self.install(template, record, earlier, request.overwrite, attempts).map(Outcome::Changed)
    }

    /// Enables those that do not work already, and returns the names of all.
    fn enable_requirements(
        &self,
        template: &Template<'_>,
        chain: &[&str],
        attempts: &mut Vec<Attempt>,
    ) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for requirement in template.requirements()? {
            // An add-on of the same repository goes before others of that name.
            let sibling = format!("{}/{}", template.addon.repository, requirement.word());
            let word =
                if self.catalog.knows(crate::name_in(&sibling)) { &sibling } else { requirement.word() };
            let mut enable = || {
                let request = Request::parse_word(self.catalog, word)?;
                if !self.works(&request.addon)? {
                    let outcome = self.enable_with_requirements(&request, chain, attempts)?;
                    ensure!(!matches!(outcome, Outcome::HookFailed(_)), "its hook failed");
                }
                Ok(request.addon.name)
            };
            names.push(enable().with_context(|| format!("it requires {}", requirement.word()))?);
        }
        Ok(names)
    }

    /// Returns the add-on's notes.
    fn install(
        &self,
        template: Template<'_>,
        mut record: Record,
        earlier: Option<Record>,
        overwrite: bool,
        attempts: &mut Vec<Attempt>,
    ) -> Result<Vec<String>> {
        let addon = template.addon;
        let old = earlier.clone().map_or_else(|| self.implied_record(addon), Ok)?;
        self.ensure_nodes_are_current(addon)?;
        let rendered = self.render(template, &old.effects, old.state == State::Enabled)?;
        self.load_images(&rendered.effects, &self.node_names())?;
        (record.effects, record.checks) = (rendered.effects, rendered.checks);

        let verb = match old.state {
            State::Enabled if old.arguments == record.arguments => "Checking and repairing",
            State::Enabled => "Updating",
            State::Disabled | State::Enabling => "Enabling",
        };
        step(self.reporter, &format!("{verb} {}", addon.name), || {
            let mut attempt = self.prepare(addon, rendered.objects, record, earlier, &old)?;
            if !overwrite {
                let is_initial = addon.definition.presence == Presence::Initially;
                let initial = if is_initial { self.cluster.dns_objects()? } else { Vec::new() };
                self.spare_edits(&old, &mut attempt.main, &initial)?;
            }
            let outcome = self.carry_out(&attempt, &old, overwrite);
            attempts.push(attempt);
            outcome
        })?;
        Ok(rendered.notes)
    }

    /// Nodes keep the skiff that started them, and these add-ons need parts that an earlier one lacks.
    fn ensure_nodes_are_current(&self, addon: &Addon) -> Result<()> {
        if addon.repository == "core" && ["ingress", "metrics-server"].contains(&addon.name.as_str()) {
            let help = self.cluster.run(self.control_plane()?, &[layout::BINARY, "agent", "--help"])?;
            ensure!(
                help.contains("--ingress-filter"),
                "an earlier skiff started this cluster's nodes; run `skiff stop` and `skiff start` first"
            );
        }
        Ok(())
    }

    /// Plans the steps and completes `record`. Nothing is changed yet.
    fn prepare(
        &self,
        addon: &Addon,
        objects: Objects,
        mut record: Record,
        earlier: Option<Record>,
        old: &Record,
    ) -> Result<Attempt> {
        record.fields = fields_of(objects.main.iter());
        let plan = |objects| self.plan_steps(&addon.name, objects, &old.objects);
        let (before, main, after) = (plan(objects.before)?, plan(objects.main)?, plan(objects.after)?);
        record.objects = identities(&main);
        record.leftovers = [identities(&before), identities(&after)].concat();
        for identity in old.objects.iter().chain(&old.leftovers) {
            if !record.objects.contains(identity) && !record.leftovers.contains(identity) {
                record.leftovers.push(identity.clone());
            }
        }
        Ok(Attempt { earlier, record, before, main, after })
    }

    fn carry_out(&self, attempt: &Attempt, old: &Record, overwrite: bool) -> Result<()> {
        let Attempt { record, main, .. } = attempt;
        let deadline = self.deadline();
        self.withdraw(&old.effects, &record.effects)?;
        // Recorded first, so that `disable` finds everything even if this command is killed.
        self.save(record)?;
        let mut effects = record.effects.clone();
        if old.state == State::Enabled && !overwrite {
            // The user may have changed the patched field since.
            effects
                .patches
                .retain(|change| !old.effects.patches.iter().any(|made| made.does_the_same_as(change)));
        }
        self.establish(&effects)?;

        let earlier_pods = pods_of(&self.client, &record.objects)?;
        let mut watcher = Watcher::new(&self.client, &earlier_pods);
        let slow: Vec<_> = record.objects.iter().filter(|identity| takes_time(identity)).cloned().collect();
        let foundations =
            main.partition_point(|step| [NAMESPACE, DEFINITION].contains(&step.identity.kind.as_str()));
        let (foundations, rest) = main.split_at(foundations);
        foundations.iter().try_for_each(|step| self.apply(step, &deadline, || Ok(())))?;
        self.run_chart_hooks(&attempt.before, &deadline, &mut watcher)?;
        rest.iter().try_for_each(|step| self.apply(step, &deadline, || watcher.look(&slow).map(drop)))?;
        self.restart_readers(main)?;
        for switch in record.checks.iter().filter_map(Check::switch) {
            switch.patch(&self.client, &switch_stamp())?;
        }
        restart_stuck(&self.client, &earlier_pods)?;
        self.await_health(&slow, &[], &deadline, &mut watcher)?;
        self.run_chart_hooks(&attempt.after, &deadline, &mut watcher)?;
        self.await_health(&slow, &record.checks, &deadline, &mut watcher)?;

        let mut record = Record { state: State::Enabled, ..record.clone() };
        let is_current = |identity: &Identity| attempt.steps().any(|step| step.identity == *identity);
        let obsolete: Vec<_> = record.leftovers.extract_if(.., |identity| !is_current(identity)).collect();
        record.leftovers.extend(
            self.remove(&record.name, &obsolete, false, &deadline)?.into_iter().map(|kept| kept.identity),
        );
        self.save(&record)
    }

    fn run_chart_hooks(
        &self,
        hooks: &[Step],
        deadline: &Deadline<'_>,
        watcher: &mut Watcher<'_>,
    ) -> Result<()> {
        for hook in hooks {
            let subject = std::slice::from_ref(&hook.identity);
            if ["Job", "Pod"].contains(&hook.identity.kind.as_str()) {
                self.delete_and_wait(subject, deadline)?;
            }
            self.apply(hook, deadline, || Ok(()))?;
            self.await_health(subject, &[], deadline, watcher)?;
        }
        Ok(())
    }

    fn await_health(
        &self,
        objects: &[Identity],
        checks: &[Check],
        deadline: &Deadline<'_>,
        watcher: &mut Watcher<'_>,
    ) -> Result<()> {
        deadline.until(|| {
            let pending = self.pending(objects, checks)?;
            let Sight { hindered, unproven } = watcher.look(objects)?;
            Ok(hindered.or(pending).or(unproven))
        })
    }
}

fn identities(steps: &[Step]) -> Vec<Identity> {
    steps.iter().map(|step| step.identity.clone()).collect()
}
