//! Ubuntu's restriction of user namespaces. Files stand in for the kernel's settings, and Debian's parser compiles
//! each profile without loading it, so nothing outside the sandbox changes.

use skiff_testkit::{Feature, Host, skiff_binary};

/// Every character that AppArmor gives a meaning to.
const DIRECTORY: &str = r#"my tools/a*b?[c]{d,e}^"@{f}\#é"#;

const PRETEND: &str = r#"
    boot_id=$(cat /proc/sys/kernel/random/boot_id)
    mount -t tmpfs tmpfs /proc/sys
    mkdir -p /proc/sys/kernel/random /etc/apparmor.d "$1"
    echo "$boot_id" >/proc/sys/kernel/random/boot_id
    echo sandbox >/proc/sys/kernel/hostname
    echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
    cp "$2" "$1/skiff"
    libraries=$(echo "$SANDBOX_TOOLS"/usr/lib/*-linux-gnu)
    cat >"$SANDBOX/bin/apparmor_parser" <<END
#!/bin/sh
exec $libraries/ld-linux-* --library-path $libraries $SANDBOX_TOOLS/usr/sbin/apparmor_parser \
    --config-file /dev/null --base $SANDBOX_TOOLS/etc/apparmor.d --skip-kernel-load "\$@"
END
    chmod +x "$SANDBOX/bin/apparmor_parser""#;

#[test]
fn doctor_installs_a_profile_for_this_copy_and_leaves_the_restriction_on() {
    let host = Host::without_image(&[Feature::Tools]);
    host.sh(PRETEND).arg(DIRECTORY).arg(skiff_binary()).ok();
    let copy = host.path(DIRECTORY).join("skiff");
    let profiles = || host.sh("find /etc/apparmor.d -name 'skiff-*'").ok();
    let before = profiles();

    // Without the right to make a namespace, as AppArmor would leave it.
    let restricted = r#"useradd --no-create-home --no-log-init --home-dir "$PWD" user
        exec setpriv --reuid=user --regid=user --clear-groups --no-new-privs "$1" doctor --provider native"#;
    let refused = host.sh(restricted).arg(&copy).fails();
    assert!(refused.stdout.contains("blocking  userns-restricted"), "{refused}");
    assert!(refused.stdout.contains("installs an AppArmor profile"), "{refused}");
    assert!(!refused.stdout.contains("apparmor_restrict"), "{refused}");

    host.command(&copy).args(["doctor", "--fix"]).fails().says("nothing was changed");
    assert_eq!(profiles(), before);

    host.command(&copy).args(["doctor", "--fix", "--yes"]).run().says("AppArmor profile");
    let installed = profiles().replace(&before, "");
    let compile =
        host.command("apparmor_parser").args(["--skip-cache", "--dump=rule-exprs", installed.trim()]);
    let compiled = compile.run();
    assert!(compiled.success(), "{compiled}");
    // The parser's own expression for the program's path has every special character escaped.
    compiled.says(r#"/my tools/a\*b"#);
    assert_eq!(host.sh("cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns").ok(), "1\n");
}
