//! What needs no cluster.

use skiff_testkit::{Host, skiff_binary};

fn host() -> Host {
    Host::without_image(&[])
}

#[test]
fn exit_codes_tell_wrong_usage_from_failure() {
    let host = host();
    for args in
        [&["frobnicate"][..], &["create"], &["delete", "clusters"], &["create", "cluster", "--wait", "9"]]
    {
        let refused = host.skiff(args).fails();
        assert_eq!((refused.code, refused.stdout.as_str()), (Some(2), ""), "{refused}");
    }
    for args in
        [&["get", "kubeconfig"][..], &["-q", "stop"], &["kubectl", "get", "pods"], &["exec", "worker"]]
    {
        let failed = host.skiff(args).fails();
        assert_eq!((failed.code, failed.stdout.as_str()), (Some(1), ""), "{failed}");
        failed.says("skiff create cluster");
    }
    host.skiff(&["create", "cluster", "--dry-run"])
        .env("SKIFF_PROVIDER", "lxd")
        .fails()
        .says("SKIFF_PROVIDER");
}

#[test]
fn a_missing_word_is_answered_with_the_choices() {
    let refused = host().skiff(&["load", "app:dev"]).fails();
    assert_eq!(refused.says("comes one of: docker-image, image-archive").code, Some(2));
}

#[test]
fn an_empty_host_lists_nothing_and_deletes_nothing() {
    let host = host();
    assert_eq!(host.skiff(&["get", "clusters"]).ok(), "");
    assert_eq!(host.skiff(&["get", "clusters", "--format", "json"]).json(), serde_json::json!([]));
    assert_eq!(host.skiff(&["get", "clusters", "--quiet"]).run().stderr, "");
    host.skiff(&["delete", "cluster"]).ok();
    host.skiff(&["delete", "clusters", "-A"]).ok();
    assert!(!host.kubeconfig().exists());
}

#[test]
fn a_name_cannot_reach_outside_the_clusters_directory() {
    let host = host();
    let kept = host.write("state/kept/file", "mine");
    host.write("state/clusters/.keep", "");
    for name in ["../kept", "..", "."] {
        host.skiff(&["delete", "cluster", "-n", name]).env("SKIFF_HOME", host.path("state")).run();
        assert!(kept.exists() && host.path("state/clusters/.keep").exists(), "{name}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    // The reader is gone before skiff starts.
    let script = r#"exec 3> >(true); wait $!; skiff "$@" >&3"#;
    let host = host();
    for args in [&["version"][..], &["completion", "bash"], &["--help"], &["create", "cluster", "--dry-run"]]
    {
        let finished = host.sh(script).args(args).run();
        assert!(finished.success() && !finished.stderr.contains("pipe"), "{finished}");
    }
}

#[test]
fn a_dry_run_prints_the_plan_and_follows_the_order_of_names() {
    let host = host();
    let config = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nname: from-config\n";
    let plan = |variable: &str, args: &[&str]| {
        let command = host.skiff(&["create", "cluster", "--dry-run", "--config", "-", "--workers", "2"]);
        skiff_spec::yaml::parse(&command.args(args).env("SKIFF_CLUSTER_NAME", variable).stdin(config).ok())
            .unwrap()
    };
    assert_eq!(plan("", &[])["nodes"][2]["name"], "from-config-worker2");
    assert_eq!(plan("from-env", &[])["context"], "skiff-from-env");
    assert_eq!(plan("from-env", &["-n", "from-flag"])["name"], "from-flag");
    assert_eq!(host.skiff(&["get", "clusters"]).ok(), "");
}

#[test]
fn a_kubeconfig_that_cannot_be_parsed_stops_create_and_is_kept() {
    let host = host();
    let path = host.write("broken", "clusters: [");
    host.skiff(&["create", "cluster", "--kubeconfig", "broken"]).fails().says("broken");
    assert_eq!(fs_err::read_to_string(path).unwrap(), "clusters: [");
    assert_eq!(host.skiff(&["get", "clusters"]).ok(), "");
}

#[test]
fn link_replaces_another_program_only_when_forced() {
    let host = host();
    let theirs = host.write("tools/kind", "theirs");
    host.skiff(&["link", "kind", "tools"]).fails().says("--force");
    assert_eq!(fs_err::read_to_string(&theirs).unwrap(), "theirs");
    host.skiff(&["link", "kind", "tools", "--force"]).ok();
    host.skiff(&["link", "kind", "tools"]).ok();
    assert_eq!(theirs.canonicalize().unwrap(), skiff_binary().canonicalize().unwrap());
    assert!(host.command(&theirs).arg("version").ok().starts_with("kind v"));
}

#[test]
fn microk8s_answers_before_its_first_start() {
    let host = host();
    let version = host.microk8s(&["version"]).ok();
    assert!(version.starts_with("MicroK8s v1."), "{version}");
    host.microk8s(&["ctr", "images", "list"]).fails().says("try microk8s start");
}

/// What bash offers for the last of `words`.
pub fn completions(host: &Host, words: &[&str]) -> Vec<String> {
    let script = r#"
        source <("$1" completion bash)
        read -r function < <(complete -p "$1" | sed 's/.*-F //; s/ .*//')
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_TYPE=9
        "$function" "$1" "${!#}" || true
        printf '%s\n' "${COMPREPLY[@]}""#;
    host.sh(script).args(words).ok().lines().map(str::to_owned).collect()
}

#[test]
fn bash_completes_commands_and_addons() {
    let host = host();
    assert_eq!(completions(&host, &["skiff", "create", "cl"]), ["cluster"]);
    assert_eq!(completions(&host, &["skiff", "enable", "mult"]), ["multus"]);
    assert_eq!(completions(&host, &["skiff", "explain", "inot"]), ["inotify-limit"]);
    assert_eq!(completions(&host, &["skiff", "addons", "repo", "update", "comm"]), ["community"]);
    assert_eq!(completions(&host, &["kind", "load", "d"]), ["docker-image"]);
}
