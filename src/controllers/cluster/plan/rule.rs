//! Asks rules in order.

use super::step::Next;
use crate::controllers::cluster::model::View;

pub struct Rule {
    #[cfg(test)]
    pub name: &'static str,
    /// `None` leaves the cluster to the next rule.
    pub ask: fn(&View) -> Option<Next>,
}

macro_rules! rules {
    ($($rule:expr),* $(,)?) => {
        &[$(Rule { #[cfg(test)] name: stringify!($rule), ask: $rule }),*]
    };
}
pub(super) use rules;

/// The first steps that can be taken or wait that excludes other work, or else the first wait.
pub fn first_of(view: &View, rules: &[Rule]) -> Option<Next> {
    let mut first_wait = None;
    for rule in rules {
        match (rule.ask)(view).and_then(|next| view.observation.unless_refused(next)) {
            Some(Next::Wait(wait)) if !wait.is_exclusive() => {
                _ = first_wait.get_or_insert((rule, Next::Wait(wait)))
            }
            Some(next) => return Some(rule.fired(next)),
            None => {}
        }
    }
    first_wait.map(|(rule, wait)| rule.fired(wait))
}

impl Rule {
    fn fired(&self, next: Next) -> Next {
        #[cfg(test)]
        FIRED.with_borrow_mut(|fired| fired.insert(self.name));
        next
    }
}

#[cfg(test)]
thread_local! {
    /// The rules whose answer has been chosen on this thread.
    pub static FIRED: std::cell::RefCell<std::collections::BTreeSet<&'static str>> = Default::default();
}
