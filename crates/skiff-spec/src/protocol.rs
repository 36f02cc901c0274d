//! What the host asks of a running node, and what the node answers.
//!
//! The host runs `skiff node call` in the node, once for each request.
//!
//! | Stream | Holds |
//! |---|---|
//! | Standard input | A line with the length in bytes of a [`Call`], that call as JSON, and the request's upload, if any |
//! | Standard output | The request's download, if any, a line break, and the [`Answer`] as one line of JSON |
//!
//! The exit code is 0 whenever there is an answer, so any other code means that nobody understood the call. Every
//! request may be repeated.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::node::{Facts, Status};
use crate::shutdown::Stage;

/// Raised when a request or a reply changes its meaning. A new kind of request needs no new version.
pub const VERSION: u32 = 1;
/// The arguments with which skiff serves a call.
pub const ARGUMENTS: [&str; 2] = ["node", "call"];

pub trait Request: Into<AnyRequest> {
    type Reply: Serialize + DeserializeOwned;
}

/// Defines each request as a struct with its reply, and [`AnyRequest`] with a variant for each.
macro_rules! requests {
    ($($(#[$doc:meta])* $name:ident $({ $($field:ident: $type:ty),* })? -> $reply:ty;)*) => {
        $(
            requests!(@struct $(#[$doc])* $name $({ $($field: $type),* })?);

            impl Request for $name {
                type Reply = $reply;
            }

            impl From<$name> for AnyRequest {
                fn from(request: $name) -> Self {
                    Self::$name(request)
                }
            }
        )*

        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        pub enum AnyRequest {
            $($name($name)),*
        }
    };
    (@struct $(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        pub struct $name;
    };
    (@struct $(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $(pub $field: $type),*
        }
    };
}

requests! {
    /// How far init has come.
    GetStatus -> Status;
    /// Fails unless the API server is ready. Asked from a node, it has had no client.
    ProbeApiServer -> ();
    /// The status once the node runs, has failed or is stopping, or else after `limit`.
    WaitForBoot { limit: Duration } -> Status;
    /// Returns when the service is ready again.
    RestartService { name: String } -> ();
    /// Ends the pods of one stage of a shutdown. Replies with those that were killed because `limit` came first.
    EndPods { stage: Stage, limit: Duration } -> Vec<String>;
    /// Takes the controller manager's manifest from the kubelet.
    HoldControllers -> ();
    /// Gives the manifest back, once the held controller manager has ended.
    ReleaseControllers -> ();
    /// Stops the controller manager's process, or lets it go on.
    SuspendControllers { suspended: bool } -> ();

    /// Writes kubeadm's config and patches directory again, for the facts of the present image, and replies with those.
    RenderKubeadmConfig -> Facts;
    /// Copies the image's kubelet to [`crate::layout::PREVIOUS_KUBELET`], unless there is one.
    KeepKubelet -> ();
    /// Downloads a snapshot of this control plane's running etcd.
    SaveEtcdSnapshot -> ();
    /// Makes this control plane's etcd forget every other member. It runs to its end even if the caller is killed.
    ForceNewEtcdCluster -> ();

    /// Uploads [`crate::export::Part::Objects`] to [`crate::layout::COPIED_OBJECTS`].
    ReceiveObjects -> ();
    /// Uploads [`crate::export::Part::Files`]. Nothing is written to what is mounted in the node.
    ReceiveFiles -> ();

    /// The text of a file; none if there is no such file.
    ReadFile { path: String } -> Option<String>;
    /// Replaces each file in one step, and makes missing directories.
    WriteFiles { files: Vec<File> } -> ();
    /// The files need not exist.
    RemoveFiles { paths: Vec<String> } -> ();
    /// What is at `path`, if anything.
    InspectPath { path: String } -> Option<PathKind>;
    /// Downloads a program on the node's `PATH`.
    ReadProgram { name: String } -> ();

    /// The global addresses of the node's link to the other nodes, with the lengths of their prefixes.
    ListAddresses -> Vec<IpNet>;
    /// Those of `addresses` that take no TCP connection from the node.
    FindUnreachable { addresses: Vec<SocketAddr> } -> Vec<SocketAddr>;
    /// Succeeds as soon as the DNS server knows `name`, and fails after two seconds.
    Resolve { server: IpAddr, name: String } -> ();

    /// What containerd holds.
    ListImages -> ImageList;
    /// The names of the images whose layers containerd has dropped after unpacking them.
    ListIncompleteImages -> Vec<String>;
    /// The names that stand for a loaded image, and not for a pulled one.
    ListLoadedImages -> Vec<String>;
    /// Uploads an OCI archive, which may lack the layers that containerd has.
    ImportImages { unpack: bool } -> ();
    /// Downloads an OCI archive. Of an index, it holds only the entry for the node's platform.
    ExportImages { names: Vec<String> } -> ();
    /// Makes `names` stand for the same image as `existing`.
    TagImage { existing: String, names: Vec<String> } -> ();
    /// Makes pulls of `names` get the images that they stand for now.
    MarkLoaded { names: Vec<String> } -> Marked;
    /// Tells containerd of a blob whose file has been linked into [`crate::layout::CONTAINERD_BLOBS`].
    RegisterBlob { digest: String, size: u64 } -> ();
    /// Uploads a blob to [`crate::layout::CONTAINERD_BLOBS`], and tells containerd of it. Nobody checks its digest.
    ReceiveBlob { digest: String, size: u64 } -> ();
    /// The unpacked layers of the image `id`, from the lowest up to the first that is lacking.
    ListLayers { id: String } -> Vec<Tree>;
    /// Makes snapshots of the image's layers that are lacking. Each is in `dir`, under its place in the image.
    AdoptLayers { id: String, dir: String } -> ();
    /// Removes such a `dir`, which could not be filled.
    DiscardLayers { dir: String } -> ();
    /// Gets an image's layers back, from the node image, the shared cache or its registry.
    FetchLayers { reference: String } -> ();
    /// Each image's names, size and users.
    DescribeImages -> Vec<crate::image_info::ImageInfo>;
    /// The configuration of the image `id`.
    ReadImageConfig { id: String } -> serde_json::Value;
    /// The names need not exist.
    RemoveImages { names: Vec<String> } -> ();
}

impl AnyRequest {
    /// How long the request asks the node to wait.
    pub fn wait(&self) -> Duration {
        match self {
            Self::WaitForBoot(WaitForBoot { limit }) | Self::EndPods(EndPods { limit, .. }) => *limit,
            _ => Duration::ZERO,
        }
    }
}

/// A file that root owns.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub mode: u32,
    pub contents: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PathKind {
    /// Anything but a directory.
    File,
    EmptyDirectory,
    Directory,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageList {
    /// The node's, as images name it.
    pub architecture: String,
    /// For each name, the digest of its manifest or index.
    pub names: BTreeMap<String, String>,
    /// The digests of all blobs.
    pub blobs: BTreeSet<String>,
}

/// From when pulls get the loaded images.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Marked {
    Now,
    /// The node's registry is that of an older skiff.
    AfterRestart,
    /// kind made the node, so it has no registry.
    Never,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub version: u32,
    pub request: AnyRequest,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer<Reply> {
    Done(Reply),
    /// With the reason.
    Failed(String),
    /// The node's skiff has another [`VERSION`], or lacks the request.
    Unsupported,
}

/// A directory in a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    pub path: String,
    /// Its device and inode, by which the host can tell that no mount in the node hides it.
    pub identity: (u64, u64),
}

impl Call {
    pub fn new(request: impl Request) -> Self {
        Self { version: VERSION, request: request.into() }
    }

    pub fn write(&self, to: &mut dyn Write) -> Result<()> {
        let json = serde_json::to_string(self)?;
        Ok(to.write_all(format!("{}\n{json}", json.len()).as_bytes())?)
    }

    /// Reads a call and not one byte more, so that a child process can read the upload. None if it is unsupported.
    pub fn read(from: &mut dyn Read) -> Result<Option<Self>> {
        let mut length = 0_u64;
        loop {
            let mut byte = [0];
            from.read_exact(&mut byte).context("the call is cut short")?;
            if byte == *b"\n" {
                break;
            }
            let digit =
                char::from(byte[0]).to_digit(10).context("the call does not start with its length")?;
            length = length.saturating_mul(10).saturating_add(digit.into());
        }
        let mut json = Vec::new();
        from.take(length).read_to_end(&mut json)?;
        match serde_json::from_slice::<Self>(&json) {
            Ok(call) => Ok((call.version == VERSION).then_some(call)),
            Err(error) if error.is_data() => Ok(None),
            Err(error) => Err(error).context("the call is damaged"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn read(json: &str) -> Option<Call> {
        Call::read(&mut format!("{}\n{json}", json.len()).as_bytes()).unwrap()
    }

    #[test]
    fn another_version_or_an_unknown_request_is_unsupported() {
        assert_eq!(read(r#"{"version":1,"request":{"GetStatus":null}}"#), Some(Call::new(GetStatus)));
        assert_eq!(read(r#"{"version":2,"request":{"GetStatus":null}}"#), None);
        assert_eq!(read(r#"{"version":1,"request":{"Fly":null}}"#), None);
        assert_eq!(read(r#"{"version":1,"request":{"ReadFile":{"path":"/a","offset":1}}}"#), None);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_call_arrives_whole_and_leaves_the_upload(path: String, contents: String, upload: Vec<u8>) {
            let call = Call::new(WriteFiles { files: vec![File { path, mode: 0o644, contents }] });
            let mut sent = Vec::new();
            call.write(&mut sent).unwrap();
            prop_assert!(Call::read(&mut &sent[..sent.len() - 1]).is_err());
            sent.extend(&upload);
            let mut input = sent.as_slice();
            prop_assert_eq!(Call::read(&mut input).unwrap(), Some(call));
            prop_assert_eq!(input, upload);
        }
    }
}
