//! A TCP relay in front of an API server, whose link can fail in the ways that networks do.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::Cluster;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Open,
    /// Connections are closed, new ones at once.
    Cut,
    /// Connections stay open but never carry a byte again, as behind a firewall that forgot them. Only
    /// those made after the link is reopened work.
    Silent,
    /// Bytes to the server wait until the link is reopened.
    HoldRequests,
    /// Bytes to the client wait until the link is reopened.
    HoldResponses,
}

/// Connections compare the counts, so they cannot miss a fault that ended before they were polled.
#[derive(Clone, Copy)]
struct State {
    link: Link,
    cuts: u32,
    silences: u32,
}

pub struct Relay {
    /// The cluster and user given to [`Relay::start`], reached through the relay.
    pub cluster: Cluster,
    state: watch::Sender<State>,
    _task: AbortOnDropHandle<Result<()>>,
}

impl Relay {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let relayed = cluster.via(listener.local_addr()?);
        let (state, watched) = watch::channel(State { link: Link::Open, cuts: 0, silences: 0 });
        let task = tokio::spawn(accept(listener, cluster.address, watched));
        Ok(Self { cluster: relayed, state, _task: AbortOnDropHandle::new(task) })
    }

    pub fn set(&self, link: Link) {
        self.state.send_modify(|state| {
            state.link = link;
            state.cuts += u32::from(link == Link::Cut);
            state.silences += u32::from(link == Link::Silent);
        });
    }
}

async fn accept(listener: TcpListener, server: SocketAddr, state: watch::Receiver<State>) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        connections.spawn(connect(listener.accept().await?.0, server, state.clone()));
        while connections.try_join_next().is_some() {}
    }
}

async fn connect(mut client: TcpStream, server: SocketAddr, state: watch::Receiver<State>) -> Result<()> {
    let born = *state.borrow();
    let silenced = move |now: &State| born.link == Link::Silent || now.silences != born.silences;
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let mut cut = state.clone();
    tokio::select! {
        biased;
        _ = cut.wait_for(|now| born.link == Link::Cut || now.cuts != born.cuts) => Ok(()),
        end = pump(from_client, to_server, state.clone(), |now| !silenced(now) && now.link != Link::HoldRequests) => end,
        end = pump(from_server, to_client, state, |now| !silenced(now) && now.link != Link::HoldResponses) => end,
    }
}

/// Copies bytes, and the end of the stream, only while `passes` holds.
async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut state: watch::Receiver<State>,
    passes: impl Fn(&State) -> bool,
) -> Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        state.wait_for(&passes).await?;
        match read? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
