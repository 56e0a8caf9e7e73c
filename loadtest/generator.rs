//! Makes calls on a schedule that the server's speed cannot change, so a stall shows in every call that it delays.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::ensure;
use itertools::Itertools;
use tokio::task::JoinSet;

use crate::connections::Connections;
use crate::options::Options;
use crate::pacer::Pacer;
use crate::process::PATIENCE;
use crate::requests::{Method, Requests};
use crate::tally::{EndedCall, Outcome, Tally};

/// The number of calls before any measurement. It is enough to reach every sort of pod.
const WARM_UP_CALLS: usize = 50;
const USUAL_CONNECTIONS: usize = 4;

/// A client that puts load on one server.
pub struct Generator {
    connections: Connections,
    /// The methods take turns, from the front.
    requests: VecDeque<Requests>,
    deadline: Duration,
    oldest_first: bool,
    in_flight: JoinSet<EndedCall>,
}

impl Generator {
    /// Connects, and checks a few answers, since those under load are not decoded.
    pub async fn connect(address: SocketAddr, methods: &[Method], options: &Options) -> anyhow::Result<Self> {
        // These take a while and come first, since a proxy hangs up on a new connection that says nothing.
        let requests: VecDeque<_> = methods.iter().map(|&method| Requests::new(method, address)).try_collect()?;
        let mut connections = Connections::open(address, options.connections.unwrap_or(USUAL_CONNECTIONS)).await?;

        for of_method in requests.iter().cycle().take(WARM_UP_CALLS) {
            let call = connections.send(&of_method.uri, of_method.next_body(), Instant::now() + PATIENCE).await?;
            let mut body = vec![];
            let outcome = call.finish(|chunk| body.extend_from_slice(chunk)).await;
            ensure!(outcome == Outcome::OK, "a first call of {:?} ended with {outcome}", of_method.method);
            of_method.method.verify(&body)?;
        }

        let Options { deadline, oldest_first, .. } = *options;
        Ok(Self { connections, requests, deadline, oldest_first, in_flight: JoinSet::new() })
    }

    /// Plans `rate` calls a second, and returns when the last has ended.
    pub async fn offer(&mut self, rate: f64, duration: Duration) -> anyhow::Result<Tally> {
        self.offer_until(rate, duration, std::future::pending::<()>()).await
    }

    /// Does the same as [`Self::offer`], but plans no more calls once `stop` resolves.
    pub async fn offer_until(&mut self, rate: f64, duration: Duration, stop: impl Future) -> anyhow::Result<Tally> {
        let mut pacer = Pacer::start(rate, duration);
        let mut stop = pin!(stop);
        let mut tally = Tally::default();
        // The planned starts of the calls that are due but not yet sent, oldest first.
        let mut waiting = VecDeque::new();
        let second_half = pacer.start + duration / 2..pacer.start + duration;

        while !(pacer.is_done() && waiting.is_empty() && self.in_flight.is_empty()) {
            let mut ended = None;
            tokio::select! {
                _ = &mut stop, if !pacer.is_done() => pacer.stop(),
                Some(call) = self.in_flight.join_next() => ended = Some(call),
                () = pacer.tick() => {}
            }
            while let Some(call) = ended.take().or_else(|| self.in_flight.try_join_next()).transpose()? {
                if call.outcome == Outcome::OK && second_half.contains(&call.ended) {
                    tally.ok_in_second_half += 1;
                }
                tally.record(&call);
            }

            let now = Instant::now();
            while waiting.pop_front_if(|planned| *planned + self.deadline <= now).is_some() {
                tally.count(Outcome::HeldBack);
            }
            while let Some(planned) = pacer.take_due(now) {
                tally.lateness.record(now - planned);
                if now < planned + self.deadline {
                    waiting.push_back(planned);
                } else {
                    tally.count(Outcome::Missed);
                }
            }
            self.send_waiting(&mut waiting).await?;
        }

        Ok(tally)
    }

    /// Returns the OK answers a second when each of `concurrency` callers calls again as soon as it is answered.
    pub async fn saturate(&mut self, concurrency: usize, duration: Duration) -> anyhow::Result<f64> {
        let end = Instant::now() + duration;
        let mut completed = 0_u32;

        loop {
            while self.in_flight.len() < concurrency && Instant::now() < end {
                self.send(Instant::now()).await?;
            }
            let Some(call) = self.in_flight.join_next().await.transpose()? else { break };
            if call.outcome == Outcome::OK && call.ended < end {
                completed += 1;
            }
        }

        Ok(f64::from(completed) / duration.as_secs_f64())
    }

    /// Sends waiting calls while a connection has room, by default the newest first. Under lasting overload the oldest
    /// is always about to expire, so sending it first would fail every call, however well the server did.
    async fn send_waiting(&mut self, waiting: &mut VecDeque<Instant>) -> anyhow::Result<()> {
        let take = if self.oldest_first { VecDeque::pop_front } else { VecDeque::pop_back };
        while self.connections.has_room()
            && let Some(planned) = take(waiting)
        {
            self.send(planned).await?;
        }
        Ok(())
    }

    async fn send(&mut self, planned: Instant) -> anyhow::Result<()> {
        self.requests.rotate_left(1);
        let requests = &self.requests[0];
        let call = self.connections.send(&requests.uri, requests.next_body(), planned + self.deadline).await?;
        let sent = Instant::now();
        self.in_flight.spawn(async move {
            let outcome = call.finish(|_| ()).await;
            EndedCall { planned, sent, ended: Instant::now(), outcome }
        });
        Ok(())
    }
}
