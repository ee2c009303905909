use super::secret;
use crate::{
    controllers::cluster::{
        model::{AuthChange, AuthState, RootPassword},
        plan::security::auth::decide,
    },
    runtime::active_tls::ActiveTls,
};

fn asked(password: &str) -> RootPassword {
    RootPassword::of(&secret("root", &[("password", password)])).unwrap()
}

fn holding(password: Option<&str>) -> ActiveTls {
    ActiveTls {
        password: password.map(Into::into),
        ..ActiveTls::default()
    }
}

fn on(password: &str) -> AuthState {
    AuthState::On(Some(password.into()))
}

#[test]
fn a_password_is_cleaned_or_refused() {
    assert_eq!(asked("\u{feff} pass word \r\n").clean, " pass word ");
    let long = "x".repeat(73);
    for (values, reason) in [
        (("username", "root"), "SecretKeyMissing"),
        (("password", "\n"), "SecretKeyMissing"),
        (("password", &long), "PasswordInvalid"),
    ] {
        let problem = RootPassword::of(&secret("root", &[values])).err().unwrap();
        assert_eq!(problem.reason, reason);
        assert!(!problem.message.contains(&long));
    }
}

#[test]
fn each_state_of_etcd_has_one_next_step() {
    use AuthChange::*;
    let (off, unknown) = (Some(AuthState::Off), Some(AuthState::On(None)));
    // Wanted, the Secret, etcd and the active TLS Secret before; the action and the active TLS
    // Secret after.
    #[rustfmt::skip]
    let cases = [
        (true, Some("a"), None, None, None, Some("a")),
        (true, Some("b"), None, Some("a"), None, Some("a")),
        (true, Some("b"), off.clone(), Some("a"), Some(Enable), Some("b")),
        (true, None, off.clone(), None, None, None),
        (true, None, Some(on("a")), Some("a"), None, Some("a")),
        (true, Some("a\n"), Some(on("a")), Some("a"), None, Some("a")),
        (true, Some("a\n"), Some(on("a\n")), Some("a"), None, Some("a\n")),
        (true, Some("b"), Some(on("a")), Some("a"), Some(ChangePassword), Some("a")),
        (true, Some("b"), unknown.clone(), Some("a"), None, Some("a")),
        (false, None, Some(on("a")), Some("a"), Some(Disable), Some("a")),
        (false, None, off, Some("a"), None, None),
        (false, None, unknown, None, None, None),
    ];
    for (row, (wanted, given, state, before, action, after)) in cases.into_iter().enumerate() {
        let (given, mut active_tls) = (given.map(asked), holding(before));
        let decided = decide(wanted, given.as_ref(), state.as_ref(), &mut active_tls);
        let found = (decided, active_tls.password.as_deref());
        assert_eq!(found, (action, after), "row {row}");
    }
}

/// Each pass may be followed by an edit of the Secret, or may die before its write or its call.
#[test]
fn no_edit_and_no_crash_loses_the_password_that_etcd_has() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut stored, mut in_etcd, mut given) = (holding(Some("0")), "0".to_owned(), 0);
        for pass in 0..30 {
            let stormy = pass < 25;
            given += u32::from(stormy && random.bool());
            let known = [&stored.password, &stored.next_password];
            assert!(known.contains(&&Some(in_etcd.clone())), "seed {seed}");
            let (mut next, wanted) = (stored.clone(), asked(&given.to_string()));
            let action = decide(true, Some(&wanted), Some(&on(&in_etcd)), &mut next);
            if stormy && random.bool() {
                continue;
            }
            if next != stored {
                stored = next;
            } else if action == Some(AuthChange::ChangePassword) {
                in_etcd = stored.next_password.clone().unwrap();
            }
        }
        assert_eq!(in_etcd, given.to_string());
        assert!(stored == holding(Some(&in_etcd)));
    }
}
