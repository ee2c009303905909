use crate::controllers::cluster::plan::fixture::Fixture;

use serde_json::json;

fn is_sent_clients(cluster: &Fixture) -> bool {
    let view = cluster.view();
    view.labels(&view.members[0]).1
}

#[test]
fn after_a_pause_or_on_bare_data_users_come_before_clients() {
    let pause = |cluster: &mut Fixture| {
        cluster.0.spec.replicas = 0;
        cluster.record();
        cluster.0.spec.replicas = 3;
    };
    let lose_state = |cluster: &mut Fixture| cluster.0.state = None;
    for interrupt in [pause, lose_state] {
        let mut cluster = Fixture::running(json!({"version": "3.5.30"}));
        cluster.0.security.auth_unsettled = true;
        interrupt(&mut cluster);
        cluster.record();
        assert!(is_sent_clients(&cluster), "clients were turned away");
        for member in 0..3 {
            cluster.facts(member).pod.as_mut().unwrap().serving_label = false;
        }
        assert!(!is_sent_clients(&cluster));
        assert_eq!(cluster.reason(), "RevokingUsers");
    }
}
