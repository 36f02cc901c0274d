//! gRPC calls over a Unix socket, for code that is not async.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use prost::Message;
use skiff_spec::layout;
use tonic::client::Grpc;
use tonic::metadata::MetadataValue;
use tonic::transport::Endpoint;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

/// As in containerd's own client.
const LARGEST_MESSAGE: usize = 16 << 20;

/// Where containerd listens. Each call connects anew, so nothing is held between calls.
#[derive(Debug, Clone)]
pub struct Connection {
    pub socket: PathBuf,
    /// How long one call may take.
    pub limit: Duration,
}

impl Connection {
    /// To the node's containerd.
    pub fn local(limit: Duration) -> Self {
        Self { socket: layout::CONTAINERD_SOCKET.into(), limit }
    }

    /// Calls `method`, such as `/runtime.v1.ImageService/ListImages`.
    pub(crate) fn call<R>(&self, method: &str, request: impl Message + 'static) -> Result<R>
    where
        R: Message + Default + 'static,
    {
        self.stream(method, request)?.pop().with_context(|| format!("the answer to {method} is empty"))
    }

    /// Every message of the answer. On the wire, a unary answer is a stream of one.
    pub(crate) fn stream<R>(&self, method: &str, request: impl Message + 'static) -> Result<Vec<R>>
    where
        R: Message + Default + 'static,
    {
        let no_answer =
            || format!("no answer from {}; see `systemctl status containerd`", self.socket.display());
        let exchange = async {
            let endpoint = Endpoint::from_shared(format!("unix://{}", self.socket.display()))?;
            let channel =
                endpoint.connect().await.map_err(|error| root_cause(&error)).with_context(no_answer)?;
            let mut client = Grpc::new(channel).max_decoding_message_size(LARGEST_MESSAGE);
            client.ready().await.with_context(no_answer)?;
            let mut request = Request::new(request);
            request
                .metadata_mut()
                .insert("containerd-namespace", MetadataValue::from_static(crate::NAMESPACE));
            let answer = client.server_streaming(request, method.parse()?, ProstCodec::default()).await;
            let (mut stream, mut messages) = (answer.map_err(refusal)?.into_inner(), Vec::new());
            while let Some(message) = stream.message().await.map_err(refusal)? {
                messages.push(message);
            }
            Ok(messages)
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime
            .block_on(async { tokio::time::timeout(self.limit, exchange).await })
            .with_context(no_answer)?
    }
}

/// tonic repeats the text of an error in each of its wrappers.
fn root_cause(error: &dyn Error) -> anyhow::Error {
    error.source().map_or_else(|| anyhow!("{error}"), root_cause)
}

fn refusal(status: Status) -> anyhow::Error {
    anyhow!("{}", status.message())
}
