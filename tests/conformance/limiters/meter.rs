//! A `Meter` and one state, wrapped as a user would wrap them to make a limit of their own.

use std::sync::Mutex;

use penstock::{
    Clock, Control, Denied, Limit, ManualClock, Meter, MeterState, Rule, Settle, Timestamp, Usage,
};

use crate::subject::*;
use crate::view::View;

struct Metered {
    parts: Mutex<(Meter, MeterState)>,
    clock: ManualClock,
}

pub fn meter(setup: &Setup) -> impl Limiter + use<> {
    let parts = Mutex::new((Meter::new(setup.quota()), MeterState::FULL));
    Metered { parts, clock: setup.clock() }
}

impl Metered {
    fn with<T>(&self, call: impl FnOnce(&mut Meter, &mut MeterState) -> T) -> T {
        let (meter, state) = &mut *self.parts.lock().unwrap();
        call(meter, state)
    }
}

impl Limiter for Metered {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::of(self).with_settle(self).with_control(self)
    }

    fn set_rule(&self, _: usize, rule: Rule, now: Timestamp) -> Option<()> {
        let new = Meter::new(quota_of(rule));
        self.with(|meter, state| (*state, *meter) = (meter.convert_at(state, &new, now), new));
        Some(())
    }
}

impl Limit for Metered {
    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.with(|meter, state| meter.try_acquire_at(state, n, now))
    }

    fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.with(|meter, state| meter.check_at(state, n, now))
    }

    fn available_at(&self, now: Timestamp) -> u64 {
        self.with(|meter, state| meter.available_at(state, now))
    }

    fn waits_on(&self) -> Option<&dyn Clock> {
        Some(&self.clock)
    }
}

impl Settle for Metered {
    fn charge_at(&self, n: u64, now: Timestamp) {
        self.with(|meter, state| meter.charge_at(state, n, now));
    }

    fn refund_at(&self, n: u64, now: Timestamp) {
        self.with(|meter, state| meter.refund_at(state, n, now));
    }
}

impl Control for Metered {
    fn usage_at(&self, now: Timestamp) -> Usage {
        self.with(|meter, state| meter.usage_at(state, now))
    }

    fn reset_at(&self, _: Timestamp) {
        self.with(|_, state| *state = MeterState::FULL);
    }
}
