//! What needs no cluster.

use skiff_testkit::{Feature, Host};

use super::expect;

#[test]
fn versions_have_kinds_shapes() {
    let host = Host::without_image(&[]);
    let line = host.kind(&["version"]).ok();
    let words: Vec<_> = line.split_whitespace().collect();
    assert!(
        matches!(words[..], ["kind", "v0.33.0-alpha", _, platform] if platform.starts_with("linux/")),
        "{line}"
    );
    assert_eq!(host.kind(&["version", "-q"]).ok(), "0.33.0-alpha\n");
    assert_eq!(host.kind(&["version", "--quiet=false"]).ok(), line);
    assert_eq!(host.kind(&["--version"]).ok(), "kind version 0.33.0-alpha\n");
}

#[test]
fn help_goes_to_stdout_and_wrong_usage_exits_1() {
    let host = Host::without_image(&[]);
    for args in [&[][..], &["-h"], &["help"], &["help", "create"], &["create", "cluster", "--help"]] {
        assert!(host.kind(args).ok().contains("Usage:"), "{args:?}");
    }
    for group in ["create", "delete", "get", "export", "load", "build", "completion"] {
        let bare = host.kind(&[group]).fails();
        assert!(bare.stdout.contains(&format!("Usage: kind {group}")), "{bare}");
        assert_eq!((bare.code, bare.stderr.as_str()), (Some(1), "ERROR: Subcommand is required\n"));
    }
    for (args, complaint) in [
        (&["frobnicate"][..], r#"ERROR: unknown command "frobnicate" for "kind""#),
        (&["create", "cluster", "--workers=2"], "ERROR: unknown flag: --workers"),
        (&["create", "cluster", "--wait", "60"], "--wait"),
        (&["get", "clusters", "extra"], r#"ERROR: unknown command "extra" for "kind get clusters""#),
        (&["get", "clusters", "--version"], "ERROR: unknown flag: --version"),
        (&["load", "docker-image"], "ERROR: "),
    ] {
        let refused = host.kind(args).run();
        expect(&refused, 1, "", complaint);
        assert_eq!(refused.stderr.lines().count(), 1, "{refused}");
        assert_eq!(host.kind(&["-q"]).args(args).fails().stderr, "");
    }
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(host.kind(&["completion", shell]).ok().contains("kind"));
    }
}

#[test]
fn outcomes_without_a_cluster() {
    let host = Host::without_image(&[Feature::Docker]);
    host.write("a.tar", "");
    for (args, code, stderr) in [
        (&["get", "clusters"][..], 0, "No kind clusters found.\n"),
        (&["get", "nodes"], 0, r#"No kind nodes found for cluster "kind"."#),
        (&["get", "nodes", "-n", "a", "-nb"], 0, r#"No kind nodes found for cluster "b"."#),
        (&["get", "nodes", "-A"], 0, "No kind nodes for any cluster."),
        (&["get", "kubeconfig"], 1, "could not locate any control plane nodes"),
        (&["export", "kubeconfig", "--internal=true"], 1, "could not locate any control plane nodes"),
        (&["export", "logs"], 1, r#"ERROR: unknown cluster "kind""#),
        (&["delete", "cluster", "--kubeconfig="], 0, r#"Deleting cluster "kind" ..."#),
        (&["delete", "clusters"], 1, "ERROR: no cluster names provided"),
        (&["delete", "clusters", "-A"], 0, "Deleted clusters: []"),
        (&["delete", "clusters", "a", "b"], 0, r#"Deleted clusters: ["a" "b"]"#),
        (&["load", "docker-image", "absent:1"], 1, r#"ERROR: image: "absent:1" not present locally"#),
        (&["load", "image-archive", "a.tar", "--name=x"], 1, r#"no nodes found for cluster "x""#),
        (&["load", "image-archive", "a.tar", "-"], 1, "No such file"),
        (&["create", "cluster", "--config", "absent.yaml"], 1, "ERROR: failed to create cluster: "),
    ] {
        expect(&host.kind(args).run(), code, "", stderr);
    }
    expect(&host.kind(&["get", "nodes"]).env("KIND_CLUSTER_NAME", "env").run(), 0, "", r#""env""#);
    let with_provider = |name| host.kind(&["get", "clusters"]).env("KIND_EXPERIMENTAL_PROVIDER", name).run();
    expect(&with_provider("docker"), 0, "", "using docker due to KIND_EXPERIMENTAL_PROVIDER");
    expect(&with_provider("lxd"), 0, "", r#"ignoring unknown value "lxd""#);
    expect(&with_provider("nerdctl"), 1, "", "nerdctl");
}

#[test]
fn deleting_a_missing_cluster_removes_its_stale_entries() {
    let host = Host::without_image(&[]);
    let stale = "contexts: [{name: kind-old}, {name: other}]\ncurrent-context: kind-old\n";
    let path = host.write("stale", stale);
    let deleted = host.kind(&["delete", "cluster", "-n", "old"]).env("KUBECONFIG", "absent:stale").run();
    assert_eq!((deleted.code, deleted.stderr.as_str()), (Some(0), "Deleting cluster \"old\" ...\n"));
    assert_eq!(fs_err::read_to_string(path).unwrap(), "contexts:\n- name: other\n");
}

#[test]
fn links_are_known_by_the_names_that_tools_give_them() {
    let host = Host::without_image(&[]);
    let through = |name: &str, args: &[&str]| {
        host.sh(r#"ln -sf "$(command -v skiff)" "$1"; exec "./$1" "${@:2}""#).arg(name).args(args)
    };
    for name in ["kind-v0.17.0", "kind-linux-amd64", "kind_0.20"] {
        assert!(through(name, &["version"]).ok().starts_with("kind v0."), "{name}");
    }
    assert_eq!(through("kindred", &["--version"]).ok(), host.skiff(&["--version"]).ok());
    for command in ["kubectl", "helm3", "ctr", "status", "join"] {
        let (dotted, spaced) =
            (through(&format!("microk8s.{command}"), &[]).run(), host.microk8s(&[command]).run());
        assert_eq!((dotted.code, dotted.stdout, dotted.stderr), (spaced.code, spaced.stdout, spaced.stderr));
    }
}

#[test]
fn doctor_and_diagnose_work_under_kinds_name() {
    let host = Host::without_image(&[]);
    let doctor =
        host.kind(&["doctor", "--format", "json"]).env("KIND_EXPERIMENTAL_PROVIDER", "podman").fails();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&doctor.stdout).unwrap()["provider"], "podman");
    host.write("log", "failed to create inotify instance: too many open files\n");
    assert_eq!(host.kind(&["diagnose", "log"]).ok(), host.skiff(&["diagnose", "log"]).ok());
    host.kind(&["diagnose"]).fails().says("\"kind\"");
}
