# scripts/dist defines skiff_version, and skiff_tree, in which it has laid out the files.
Name: skiff
Version: %{skiff_version}
Release: 1
Summary: Local clusters of upstream Kubernetes
License: Apache-2.0
AutoReqProv: no
Requires: ca-certificates
Recommends: /usr/bin/newuidmap
Suggests: podman

# The binary is packed as it is, so that every kind of package holds the same one.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

%description
skiff starts Kubernetes clusters for development and CI, with no container
engine or on Docker or Podman. It reads kind's config, has add-ons, and names
the cause when a cluster cannot start.

%install
cp -R "%{skiff_tree}/." "%{buildroot}"

%files
/usr/bin/skiff
/usr/share/bash-completion/completions/skiff
/usr/share/fish/vendor_completions.d/skiff.fish
/usr/share/zsh/site-functions/_skiff
/usr/share/man/man1/*
%doc /usr/share/doc/skiff
%license /usr/share/licenses/skiff
