//! Opens sessions. Logging in is most of what a start costs, so one that is done with serves again.

use std::sync::{Arc, Mutex};

use rowtide_model::{Result, lock};

use crate::config::Config;
use crate::database::Session;

pub struct Sessions<S: Session> {
    address: S::Address,
    config: Arc<Config>,
    spare: Mutex<Option<S>>,
}

impl<S: Session> Sessions<S> {
    pub fn new(address: S::Address, config: Arc<Config>) -> Self {
        Self {
            address,
            config,
            spare: Mutex::new(None),
        }
    }

    pub async fn take(&self) -> Result<S> {
        let spare = lock(&self.spare).take();
        match spare {
            Some(session) => Ok(session),
            None => (self.config.in_time(S::connect(&self.address, &self.config))).await,
        }
    }

    /// Only for a session whose last call has succeeded.
    pub fn keep<T>(&self, session: S, outcome: T) -> Result<T> {
        *lock(&self.spare) = Some(session);
        Ok(outcome)
    }
}
