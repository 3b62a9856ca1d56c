//! Redis as a [`Store`]: each request is one script on one key.

use std::boxed::Box;
use std::string::{String, ToString};
use std::time::Instant;

use redis::Value;

use super::key::Prefix;
use super::net::{Endpoint, Link, Router};
use super::script::{Scripts, read_reply};
use super::{fitness, range};
use crate::rule::Rule;
use crate::store::Error;
use crate::store::backend::{Answer, Reply, Request, Settings, Store};

pub(super) struct Redis<L> {
    rule: Rule,
    prefix: Prefix,
    scripts: Scripts,
    router: Router<L>,
}

impl<L: Link> Redis<L> {
    /// A row for each window of `key` that is open or kept.
    pub(super) async fn history(&self, key: &str, deadline: Instant) -> Result<Value, Error> {
        self.router.run(&self.scripts.history(self.prefix.key(key)), deadline).await
    }
}

impl<L: Link> Store for Redis<L> {
    fn new(Settings { address, name, rule, options }: &Settings) -> Result<Self, Error> {
        options.check_store("Redis")?;
        range::check(*rule, options.history)?;
        Ok(Self {
            rule: *rule,
            prefix: Prefix::new(*rule, name),
            scripts: Scripts::new(*rule, options.history),
            router: Router::new(Endpoint::parse(address, options)?),
        })
    }

    fn server(&self) -> String {
        self.router.seed_address().to_string()
    }

    fn connect(&self, deadline: Instant) -> Answer<'_, ()> {
        Box::pin(async move {
            let is_cluster = self.router.discover(deadline).await?;
            let question =
                fitness::missing_permissions(self.rule, &self.prefix.key(""), is_cluster);
            self.router.check_permissions(&question, deadline).await?;
            self.router.greet_primaries(deadline).await
        })
    }

    fn run<'a>(&'a self, key: &'a str, request: Request, deadline: Instant) -> Answer<'a, Reply> {
        Box::pin(async move {
            let call = self.scripts.call(self.prefix.key(key), request);
            read_reply(self.router.run(&call, deadline).await?)
        })
    }
}
