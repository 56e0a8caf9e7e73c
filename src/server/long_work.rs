//! Work that can take seconds. It runs off the async threads, a few calls at a time, for as long as someone waits.

use std::num::NonZero;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tonic::Status;

use super::Engine;
use crate::decide::place::Halt;

/// More than one, so that a short job is not left waiting behind the first long ones.
const CALLS_PER_CORE: usize = 4;

#[derive(Clone)]
pub struct LongWork {
    pub engine: Arc<Engine>,
    turns: Arc<Semaphore>,
}

/// tonic drops a call's future when its deadline passes or its caller leaves.
struct HaltOnDrop(Halt);

impl Drop for HaltOnDrop {
    fn drop(&mut self) {
        self.0.raise();
    }
}

impl LongWork {
    pub fn new(engine: Arc<Engine>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self { engine, turns: Arc::new(Semaphore::new(cores * CALLS_PER_CORE)) }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine, &Halt) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let turn = self.turns.clone().acquire_owned().await.expect("the semaphore is never closed");
        let (engine, halt) = (self.engine.clone(), Halt::default());
        let _waiting = HaltOnDrop(halt.clone());
        super::services::blocking(move || {
            let _turn = turn;
            work(&engine, &halt)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn work_is_halted_when_its_call_is_dropped() {
        let work = LongWork::new(Engine::fixed(Default::default(), Default::default(), String::new()).into());
        let ((began, has_begun), (ended, has_ended)) = (oneshot::channel(), oneshot::channel());
        let call = work.run(|_, halt| {
            began.send(()).unwrap();
            let was_halted = (0..60_000).any(|_| {
                std::thread::sleep(Duration::from_millis(1));
                halt.check().is_err()
            });
            Ok(ended.send(was_halted))
        });
        tokio::select! {
            _ = call => panic!("the work ended by itself"),
            _ = has_begun => {}
        }
        assert!(has_ended.await.unwrap());
    }
}
