//! Any text gives a rule that round-trips, or an error that is safe to log.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use libfuzzer_sys::fuzz_target;
use penstock::{ParseError, Quota, Window};

fn read<T>(text: &str) -> Option<T>
where
    T: FromStr<Err = ParseError> + Display + Debug + PartialEq,
{
    let parsed = text.parse::<T>();
    match &parsed {
        Ok(rule) => {
            assert!(text.len() <= 256);
            assert_eq!(rule.to_string().parse(), parsed);
        }
        Err(error) => {
            let message = error.to_string();
            assert!(message.len() < 4_096 && !message.contains(char::is_control), "{message:?}");
        }
    }
    let rule = parsed.ok();
    assert_eq!(text.to_ascii_uppercase().parse().ok(), rule);
    rule
}

fn check(text: &str) {
    if let (Some(quota), Some(window)) = (read::<Quota>(text), read::<Window>(text)) {
        assert_eq!(Quota::new(window.limit(), window.period()), Ok(quota));
    }
}

fuzz_target!(|text: &str| {
    check(text);
    // Each part is also tried in place, so that the fuzzer need not find the others first.
    check(&format!("{text}/s"));
    check(&format!("0.25/{text}"));
    check(&format!("3/s burst{text}"));
});
