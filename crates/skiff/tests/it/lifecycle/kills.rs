//! `kill -9` of skiff at random moments, with a client that writes before the next command.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use skiff_testkit::{Cluster, Provider, Snapshot, seconds};

use super::{patiently, setting, state};

const OTHER_KUBECONFIG: &str =
    "apiVersion: v1\nkind: Config\nclusters:\n- {name: other, cluster: {server: 'https://other.test'}}\n";

/// Each leaves the cluster that the next needs. The number is about how long it runs, in hundredths of a `start`.
const VICTIMS: [(&[&str], u32); 8] = [
    (&["create", "cluster"], 110),
    (&["start"], 90),
    (&["snapshot", "restore", "first"], 110),
    (&["stop"], 6),
    (&["snapshot", "save", "later"], 60),
    (&["create", "node"], 60),
    (&["delete", "node", "test-worker"], 12),
    (&["delete", "cluster"], 4),
];

#[test]
fn skiff_may_be_killed_at_any_moment() {
    kill_skiff(Provider::Native, setting("SKIFF_TEST_KILLS", 4));
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn skiff_may_be_killed_at_any_moment_on_docker() {
    kill_skiff(Provider::Docker, setting("SKIFF_TEST_DOCKER_KILLS", setting("SKIFF_TEST_KILLS", 8)));
}

struct Run<'h> {
    cluster: Cluster<'h>,
    provider: Provider,
    untouched: Snapshot,
    random: fastrand::Rng,
    /// How long the last `start` took, by which the moments of the kills follow the machine's speed.
    start_time: Duration,
    /// The ConfigMaps that the API has acknowledged, and that nobody has asked to drop.
    written: BTreeSet<String>,
    /// Those that the snapshot `first` holds.
    saved: BTreeSet<String>,
    attempts: u32,
}

fn kill_skiff(provider: Provider, kills: u64) {
    let mut host = provider.host(&[]);
    host.set_env("SKIFF_PROVIDER", provider.name());
    host.write(".kube/config", OTHER_KUBECONFIG);
    let mut run = Run {
        cluster: Cluster::attach(&host, "test"),
        provider,
        untouched: host.snapshot(),
        random: fastrand::Rng::with_seed(setting("SKIFF_TEST_SEED", 7)),
        start_time: Duration::from_secs(7),
        written: BTreeSet::new(),
        saved: BTreeSet::new(),
        attempts: 0,
    };
    let (began, mut landed) = (Instant::now(), 0);
    for &(command, length) in VICTIMS.iter().cycle() {
        if landed >= kills {
            break;
        }
        run.prepare(command);
        // The early moments, when things are being made, come up most.
        let delay = (run.start_time * length / 100).mul_f64(run.random.f64().powf(1.5));
        let was_killed = run.kill(command, delay);
        landed += u64::from(was_killed);
        let write = run.write_if_taken();
        // The harness would hold back what `eprintln!` prints.
        let line = format!(
            "{} {landed}/{kills} at {:.0?}: `{}` {} {delay:.2?}, and then {}\n",
            provider.name(),
            began.elapsed(),
            command.join(" "),
            if was_killed { "killed after" } else { "ended before" },
            if write.is_some() { "the API took a write" } else { "the API took no write" },
        );
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        run.recover(command, write);
        assert!(std::fs::read_to_string(host.kubeconfig()).unwrap().contains("https://other.test"));
    }
    run.delete();
}

impl Run<'_> {
    fn prepare(&mut self, command: &[&str]) {
        match command {
            ["start"] => {
                patiently(&self.cluster, &["stop"]);
                patiently(&self.cluster, &["snapshot", "save", "first"]);
                self.saved = self.written.clone();
            }
            ["delete", "node", ..] if self.cluster.nodes().len() == 1 => {
                patiently(&self.cluster, &["create", "node"]);
            }
            _ => {}
        }
    }

    /// False if the command ended first.
    fn kill(&self, command: &[&str], delay: Duration) -> bool {
        let (mut victim, start) = (self.cluster.skiff(command).spawn(), Instant::now());
        while victim.is_running() && start.elapsed() < delay {
            std::thread::sleep(Duration::from_millis(5));
        }
        victim.signal(Signal::KILL);
        let output = victim.wait();
        assert!(matches!(output.code, None | Some(0)), "{output}");
        output.code.is_none()
    }

    /// Tries for as long as a node runs and its API may yet come, and returns the name of what was written.
    fn write_if_taken(&mut self) -> Option<String> {
        let start = Instant::now();
        loop {
            self.attempts += 1;
            let name = format!("write-{}", self.attempts);
            let Err(refusal) =
                self.cluster.kubectl(&["create", "configmap", &name, "--request-timeout=5s"]).attempt()
            else {
                return Some(name);
            };
            let runs =
                self.cluster.host.command("pgrep").args(["-f", "^/skiff/skiff node boot"]).run().success();
            if !runs || refusal.stderr.contains("half made") || start.elapsed() > self.start_time * 3 {
                return None;
            }
            std::thread::sleep(Duration::from_millis(700));
        }
    }

    /// Runs what a user would run next, then `stop` and `start`, and checks that every write is there.
    fn recover(&mut self, killed: &[&str], write: Option<String>) {
        match killed {
            ["delete", "cluster"] => return self.delete(),
            ["create", "cluster"] => {
                // It is refused if the killed one got to its end.
                let again = self.cluster.skiff(killed).deadline(seconds(900)).run();
                assert!(again.success() || again.stderr.contains("already exists"), "{again}");
                if write.is_none() {
                    // The next kill stops and starts the cluster.
                    let first = self.write_if_taken().expect("a new cluster takes a write");
                    self.written.insert(first);
                    return;
                }
            }
            // A cluster that is stopped would only be started twice.
            _ if write.is_some() && self.random.bool() => drop(patiently(&self.cluster, &["start"])),
            _ => {}
        }
        patiently(&self.cluster, &["stop"]);
        let began = Instant::now();
        patiently(&self.cluster, &["start"]);
        self.start_time = began.elapsed();
        assert_eq!(state(&self.cluster), "running");

        let mut found = self.names("configmaps");
        found.retain(|name| name.starts_with("write-"));
        if killed[..] == ["snapshot", "restore", "first"] && !found.is_superset(&self.written) {
            // The restore became final, so all that came after the snapshot has gone, as was asked.
            assert!(self.written.difference(&self.saved).all(|name| !found.contains(name)), "{found:?}");
            self.written = self.saved.clone();
        }
        self.written.extend(write);
        let lost: Vec<_> = self.written.difference(&found).collect();
        assert!(lost.is_empty(), "after a killed {killed:?}, these acknowledged writes are gone: {lost:?}");
        assert_eq!(self.names("nodes"), BTreeSet::from_iter(self.cluster.nodes()));
        assert!(
            self.cluster
                .skiff(&["snapshot", "list"])
                .ok()
                .lines()
                .all(|name| ["first", "later"].contains(&name))
        );
    }

    fn names(&self, resource: &str) -> BTreeSet<String> {
        let listed =
            self.cluster.kubectl(&["get", resource, "--output=jsonpath={.items[*].metadata.name}"]).ok();
        listed.split_whitespace().map(str::to_owned).collect()
    }

    fn delete(&mut self) {
        let host = self.cluster.host;
        self.cluster.skiff(&["delete", "cluster"]).ok();
        self.written.clear();
        if self.provider == Provider::Native {
            host.assert_unchanged(&self.untouched);
        } else {
            assert_eq!(host.docker(&["ps", "--all", "--quiet"]).ok(), "");
        }
        assert_eq!(host.sh("ls -A $XDG_DATA_HOME/skiff/clusters 2>/dev/null || true").ok(), "");
    }
}
