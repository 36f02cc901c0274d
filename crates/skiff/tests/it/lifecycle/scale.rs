//! Many nodes, many pods and a long time. These print their figures.

use std::time::{Duration, Instant};

use skiff_testkit::{BUSYBOX, Cluster, Host, Provider, seconds};

use super::{patiently, setting};

/// Proportional set size of the processes that match, in MiB, and their open files.
fn usage(host: &Host, pattern: &str) -> (u64, u64) {
    let script = r#"for pid in $(pgrep -f "$1"); do
            echo $(awk '/^Pss:/ { print $2 }' /proc/$pid/smaps_rollup) $(ls /proc/$pid/fd | wc -l)
        done 2>/dev/null | awk '{ kib += $1; files += $2 } END { print int(kib / 1024), files }'"#;
    let printed = host.sh(script).arg(pattern).ok();
    let (memory, files) = printed.trim().split_once(' ').unwrap();
    (memory.parse().unwrap(), files.parse().unwrap())
}

fn run_pods(cluster: &Cluster, count: u64) {
    let script = "trap exit TERM; sleep 1d & wait";
    cluster
        .kubectl(&[
            "create",
            "deployment",
            "many",
            "--image",
            BUSYBOX,
            &format!("--replicas={count}"),
            "--",
            "sh",
            "-c",
            script,
        ])
        .ok();
    cluster.kubectl(&["rollout", "status", "deployment/many", "--timeout=15m"]).deadline(seconds(900)).ok();
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn ten_nodes_each_cost_the_same() {
    let host = Host::new();
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    let mut memory = vec![usage(&host, ".").0];
    for nodes in 2..=10 {
        let start = Instant::now();
        patiently(&cluster, &["create", "node"]);
        let took = start.elapsed();
        memory.push(usage(&host, ".").0);
        println!("node {nodes}: {took:.1?}, {} MiB in all", memory[nodes - 1]);
    }
    let (early, late) = (memory[4] - memory[1], memory[9] - memory[6]);
    assert!(late < early * 3 / 2, "three nodes took {early} MiB at first and {late} MiB at last");
    run_pods(&cluster, 10);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn a_hundred_pods_fit_on_one_node() {
    let host = Host::new();
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    let start = Instant::now();
    run_pods(&cluster, 100);
    println!("100 pods were ready after {:.1?}", start.elapsed());
    assert_eq!(cluster.get(&["deployment/many"])["status"]["readyReplicas"], 100);
}

#[test]
#[ignore = "slow; scripts/test-long runs it"]
fn skiffs_own_processes_do_not_grow_with_pod_churn() {
    let host = Host::new();
    let cluster = Cluster::create(&host, Provider::Native, &[]);
    let measure = || usage(&host, "^/skiff/skiff |native [k]eeper");
    let churn = || {
        run_pods(&cluster, 4);
        cluster.kubectl(&["delete", "deployment/many", "--cascade=foreground"]).ok();
    };
    // A log that is nearly full, so that even a short run sees it rotated.
    let fill =
        "systemctl stop kubelet; yes old | head -c 10M >>/var/log/skiff/kubelet.log; systemctl start kubelet";
    cluster.node_exec("test-control-plane", fill).ok();
    churn();
    let (first, start, mut rounds) = (measure(), Instant::now(), 0);
    while rounds == 0 || start.elapsed() < Duration::from_secs(60 * setting("SKIFF_TEST_CHURN_MINUTES", 0)) {
        churn();
        rounds += 1;
        std::thread::sleep(Duration::from_secs(10));
    }
    let last = measure();
    println!(
        "init, keeper and agent: {first:?} MiB and files, and {last:?} after {rounds} more rounds of 4 pods"
    );
    assert!(last.0 <= first.0 + 16 && last.1 <= first.1 + 16, "{first:?} grew to {last:?}");
    let oversized = "cd /var/log; test -s skiff/kubelet.log.1; find skiff pods -type f -size +11M";
    assert_eq!(cluster.node_exec("test-control-plane", oversized).ok(), "");
}
