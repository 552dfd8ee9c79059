//! A TCP relay in front of an API server, whose link can fail in the ways that networks do.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Cluster;

const CHUNKS_IN_FLIGHT: usize = 4096;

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
    delay: Duration,
    cuts: u32,
    silences: u32,
}

/// What a relay has carried since it started. The bytes include those of TLS.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub connections: usize,
    pub to_server: usize,
    pub to_client: usize,
}

impl Traffic {
    pub fn bytes(self) -> usize {
        self.to_server + self.to_client
    }
}

pub struct Relay {
    /// The cluster and user given to [`Relay::start`], reached through the relay.
    pub cluster: Cluster,
    state: watch::Sender<State>,
    traffic: Arc<Mutex<Traffic>>,
    _task: AbortOnDropHandle<Result<()>>,
}

impl Relay {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let relayed = cluster.via(listener.local_addr()?);
        let (state, watched) =
            watch::channel(State { link: Link::Open, delay: Duration::ZERO, cuts: 0, silences: 0 });
        let traffic = Arc::<Mutex<Traffic>>::default();
        let task = tokio::spawn(accept(listener, cluster.address, watched, traffic.clone()));
        Ok(Self { cluster: relayed, state, traffic, _task: AbortOnDropHandle::new(task) })
    }

    pub fn set(&self, link: Link) {
        self.state.send_modify(|state| {
            state.link = link;
            state.cuts += u32::from(link == Link::Cut);
            state.silences += u32::from(link == Link::Silent);
        });
    }

    /// Makes every byte take this long each way, on open connections too. It does not limit bandwidth.
    pub fn set_delay(&self, delay: Duration) {
        self.state.send_modify(|state| state.delay = delay);
    }

    pub fn traffic(&self) -> Traffic {
        *self.traffic.lock()
    }
}

async fn accept(
    listener: TcpListener,
    server: SocketAddr,
    state: watch::Receiver<State>,
    traffic: Arc<Mutex<Traffic>>,
) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await?;
        traffic.lock().connections += 1;
        connections.spawn(connect(client, server, state.clone(), traffic.clone()));
        while connections.try_join_next().is_some() {}
    }
}

async fn connect(
    mut client: TcpStream,
    server: SocketAddr,
    state: watch::Receiver<State>,
    traffic: Arc<Mutex<Traffic>>,
) -> Result<()> {
    let born = *state.borrow();
    let silenced = move |now: &State| born.link == Link::Silent || now.silences != born.silences;
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let requests = pump(
        from_client,
        to_server,
        state.clone(),
        |now| !silenced(now) && now.link != Link::HoldRequests,
        |bytes| traffic.lock().to_server += bytes,
    );
    let responses = pump(
        from_server,
        to_client,
        state.clone(),
        |now| !silenced(now) && now.link != Link::HoldResponses,
        |bytes| traffic.lock().to_client += bytes,
    );
    let mut cut = state;
    tokio::select! {
        biased;
        _ = cut.wait_for(|now| born.link == Link::Cut || now.cuts != born.cuts) => Ok(()),
        end = requests => end,
        end = responses => end,
    }
}

/// Copies bytes, and the end of the stream, after the link's delay and only while `passes` holds.
async fn pump(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut state: watch::Receiver<State>,
    passes: impl Fn(&State) -> bool,
    count: impl Fn(usize),
) -> Result<()> {
    // Reading goes on while earlier bytes wait, or the delays would add up.
    let (sender, mut in_flight) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let reading = read_chunks(from, sender, state.clone());
    let writing = async {
        while let Some((due, bytes)) = in_flight.recv().await {
            if due > Instant::now() {
                tokio::time::sleep_until(due).await;
            }
            state.wait_for(&passes).await?;
            to.write_all(&bytes).await?;
            count(bytes.len());
        }
        Ok(())
    };
    tokio::try_join!(reading, writing).map(drop)
}

/// Sends each chunk with the time at which it is due. The last is empty, however the stream ended.
async fn read_chunks(
    mut from: impl AsyncRead + Unpin,
    chunks: mpsc::Sender<(Instant, Vec<u8>)>,
    state: watch::Receiver<State>,
) -> Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        let due = Instant::now() + state.borrow().delay;
        chunks.send((due, buffer[..length].to_vec())).await?;
        if length == 0 {
            return Ok(());
        }
    }
}
