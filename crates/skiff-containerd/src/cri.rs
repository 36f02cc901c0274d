//! The parts of the Container Runtime Interface (`runtime.v1`) that skiff uses.
//!
//! Messages serialize as protobuf's JSON does: 64-bit numbers as strings, and enums by name.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use prost::Message;
use serde::{Serialize, Serializer};

use crate::Connection;

pub type Labels = BTreeMap<String, String>;

/// The names of a container's states and of a pod's, by their numbers.
pub const CONTAINER_STATES: [&str; 4] = ["Created", "Running", "Exited", "Unknown"];
pub const POD_STATES: [&str; 2] = ["Ready", "NotReady"];
pub const RUNNING: usize = 1;
pub const READY: usize = 0;

pub struct Runtime(pub Connection);

impl Runtime {
    pub fn images(&self) -> Result<Vec<Image>> {
        Ok(self.call::<Images>("ImageService/ListImages", ())?.items)
    }

    pub fn image(&self, name: &str) -> Result<ImageAnswer> {
        self.call("ImageService/ImageStatus", ImageQuery { image: spec(name), verbose: true })
    }

    /// Returns the image's id.
    pub fn pull(&self, name: &str, auth: Option<Auth>) -> Result<String> {
        self.call("ImageService/PullImage", Pull { image: spec(name), auth })
    }

    pub fn remove_image(&self, name: &str) -> Result<()> {
        self.call("ImageService/RemoveImage", ImageQuery { image: spec(name), verbose: false })
    }

    pub fn containers(&self) -> Result<Vec<Container>> {
        Ok(self.call::<Containers>("RuntimeService/ListContainers", ())?.items)
    }

    pub fn pods(&self) -> Result<Vec<Pod>> {
        Ok(self.call::<Pods>("RuntimeService/ListPodSandbox", ())?.items)
    }

    pub fn container(&self, id: &str) -> Result<ContainerAnswer> {
        self.call("RuntimeService/ContainerStatus", ContainerQuery { id: id.to_owned(), verbose: true })
    }

    pub fn stop_container(&self, id: &str, grace_seconds: i64) -> Result<()> {
        self.call("RuntimeService/StopContainer", Stop { id: id.to_owned(), grace_seconds })
    }

    /// Runs a command in a container, and returns its exit code.
    pub fn exec(&self, id: &str, command: Vec<String>, seconds: i64) -> Result<i32> {
        let request = Exec { id: id.to_owned(), command, seconds };
        Ok(self.call::<ExecAnswer>("RuntimeService/ExecSync", request)?.exit_code)
    }

    pub fn pod_address(&self, id: &str) -> Result<Option<String>> {
        let answer: PodAnswer = self.call("RuntimeService/PodSandboxStatus", id.to_owned())?;
        Ok(answer.status.network.filter(|address| !address.is_empty()))
    }

    /// Calls a method whose request is an id and whose answer is empty, such as `RemoveContainer`.
    pub fn act_on(&self, method: &str, id: &str) -> Result<()> {
        self.call(&format!("RuntimeService/{method}"), id.to_owned())
    }

    pub fn version(&self) -> Result<Version> {
        self.call("RuntimeService/Version", ())
    }

    pub fn status(&self) -> Result<RuntimeAnswer> {
        self.call("RuntimeService/Status", true)
    }

    fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<R> {
        self.0.call(&format!("/runtime.v1.{method}"), request)
    }
}

fn spec(name: &str) -> ImageSpec {
    ImageSpec { image: name.to_owned(), ..ImageSpec::default() }
}

pub fn time(nanoseconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds)
}

pub fn state_name(names: &[&'static str], state: u32) -> &'static str {
    names.get(state as usize).unwrap_or(&"Unknown")
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageSpec {
    #[prost(string, tag = "1")]
    pub image: String,
    #[prost(string, tag = "18")]
    pub user_specified_image: String,
}

#[derive(Clone, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, repeated, tag = "2")]
    pub repo_tags: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub repo_digests: Vec<String>,
    #[prost(uint64, tag = "4")]
    #[serde(serialize_with = "as_text")]
    pub size: u64,
    #[prost(string, tag = "6")]
    pub username: String,
    #[prost(bool, tag = "8")]
    pub pinned: bool,
}

#[derive(Message)]
struct Images {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Image>,
}

#[derive(Message)]
struct ImageQuery {
    #[prost(message, required, tag = "1")]
    image: ImageSpec,
    #[prost(bool, tag = "2")]
    verbose: bool,
}

#[derive(Message)]
pub struct ImageAnswer {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Image>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub info: Labels,
}

#[derive(Clone, Message)]
pub struct Auth {
    #[prost(string, tag = "1")]
    pub username: String,
    #[prost(string, tag = "2")]
    pub password: String,
    /// `USERNAME:PASSWORD` in base64.
    #[prost(string, tag = "3")]
    pub encoded: String,
}

#[derive(Message)]
struct Pull {
    #[prost(message, required, tag = "1")]
    image: ImageSpec,
    #[prost(message, optional, tag = "2")]
    auth: Option<Auth>,
}

#[derive(Message, Serialize)]
pub struct ContainerName {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub attempt: u32,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub pod_sandbox_id: String,
    #[prost(message, required, tag = "3")]
    pub metadata: ContainerName,
    #[prost(message, required, tag = "4")]
    pub image: ImageSpec,
    #[prost(string, tag = "5")]
    pub image_ref: String,
    #[prost(uint32, tag = "6")]
    #[serde(serialize_with = "as_container_state")]
    pub state: u32,
    #[prost(uint64, tag = "7")]
    #[serde(serialize_with = "as_text")]
    pub created_at: u64,
    #[prost(btree_map = "string, string", tag = "8")]
    pub labels: Labels,
    #[prost(btree_map = "string, string", tag = "9")]
    pub annotations: Labels,
}

#[derive(Message)]
struct Containers {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Container>,
}

#[derive(Message)]
struct ContainerQuery {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(bool, tag = "2")]
    verbose: bool,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerStatus {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, required, tag = "2")]
    pub metadata: ContainerName,
    #[prost(uint32, tag = "3")]
    #[serde(serialize_with = "as_container_state")]
    pub state: u32,
    #[prost(uint64, tag = "5")]
    #[serde(serialize_with = "as_time")]
    pub started_at: u64,
    #[prost(int32, tag = "7")]
    pub exit_code: i32,
    #[prost(message, required, tag = "8")]
    pub image: ImageSpec,
    #[prost(string, tag = "9")]
    pub image_ref: String,
    #[prost(string, tag = "10")]
    pub reason: String,
    #[prost(string, tag = "11")]
    pub message: String,
    #[prost(btree_map = "string, string", tag = "12")]
    pub labels: Labels,
    #[prost(btree_map = "string, string", tag = "13")]
    pub annotations: Labels,
    #[prost(string, tag = "15")]
    pub log_path: String,
}

#[derive(Message)]
pub struct ContainerAnswer {
    #[prost(message, required, tag = "1")]
    pub status: ContainerStatus,
    #[prost(btree_map = "string, string", tag = "2")]
    pub info: Labels,
}

#[derive(Message)]
struct Stop {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int64, tag = "2")]
    grace_seconds: i64,
}

#[derive(Message)]
struct Exec {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, repeated, tag = "2")]
    command: Vec<String>,
    #[prost(int64, tag = "3")]
    seconds: i64,
}

#[derive(Message)]
struct ExecAnswer {
    #[prost(int32, tag = "3")]
    exit_code: i32,
}

#[derive(Message)]
struct PodAnswer {
    #[prost(message, required, tag = "1")]
    status: PodStatus,
}

#[derive(Message)]
struct PodStatus {
    /// A message whose first field is the pod's address.
    #[prost(message, optional, tag = "5")]
    network: Option<String>,
}

#[derive(Message, Serialize)]
pub struct PodName {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(uint32, tag = "4")]
    pub attempt: u32,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, required, tag = "2")]
    pub metadata: PodName,
    #[prost(uint32, tag = "3")]
    #[serde(serialize_with = "as_pod_state")]
    pub state: u32,
    #[prost(uint64, tag = "4")]
    #[serde(serialize_with = "as_text")]
    pub created_at: u64,
    #[prost(btree_map = "string, string", tag = "5")]
    pub labels: Labels,
    #[prost(btree_map = "string, string", tag = "6")]
    pub annotations: Labels,
    #[prost(string, tag = "7")]
    pub runtime_handler: String,
}

#[derive(Message)]
struct Pods {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Pod>,
}

#[derive(Message)]
pub struct Version {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(string, tag = "2")]
    pub runtime_name: String,
    #[prost(string, tag = "3")]
    pub runtime_version: String,
    #[prost(string, tag = "4")]
    pub runtime_api_version: String,
}

#[derive(Message, Serialize)]
pub struct Condition {
    #[prost(string, tag = "1")]
    r#type: String,
    #[prost(bool, tag = "2")]
    status: bool,
    #[prost(string, tag = "3")]
    reason: String,
    #[prost(string, tag = "4")]
    message: String,
}

#[derive(Message, Serialize)]
pub struct RuntimeStatus {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<Condition>,
}

#[derive(Message)]
pub struct RuntimeAnswer {
    #[prost(message, required, tag = "1")]
    pub status: RuntimeStatus,
    #[prost(btree_map = "string, string", tag = "2")]
    pub info: Labels,
}

fn as_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn as_time<S: Serializer>(nanoseconds: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_nanos(time(*nanoseconds)))
}

fn as_container_state<S: Serializer>(state: &u32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format!("CONTAINER_{}", state_name(&CONTAINER_STATES, *state).to_uppercase()))
}

fn as_pod_state<S: Serializer>(state: &u32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format!("SANDBOX_{}", state_name(&POD_STATES, *state).to_uppercase()))
}
