//! Two rules are widened by hand at once, while their Services may be refused.

use super::*;

const PARTNER: (&str, &str) = (RANGES, "192.0.2.0/28");
const BAD_TIMEOUT: (&str, &str) = ("azure-load-balancer-tcp-idle-timeout", "long");
/// Only Azure can tell that it does not exist.
const BAD_TAG: (&str, &str) = ("azure-allowed-service-tags", "Nope");

const SOURCES: (&str, &str) = ("sourceAddressPrefix", "*");
const DESTINATIONS: (&str, &str) = ("destinationAddressPrefix", "*");
const PORTS: (&str, &str) = ("destinationPortRange", "1-65535");
const WIDENINGS: [Annotations<'static>; 3] =
    [&[DESTINATIONS], &[PORTS], &[SOURCES, DESTINATIONS, PORTS, ("protocol", "*")]];

fn widen(rule: &mut Value, fields: Annotations<'_>) {
    let properties = rule["properties"].as_object_mut().unwrap();
    for (field, value) in fields {
        properties.retain(|known, _| !known.starts_with(field));
        properties.insert(field.to_string(), (*value).into());
    }
}

/// What the rules do after each Service has had two turns, unless that is as before.
async fn difference(
    side: Annotations<'_>,
    mistakes: [Annotations<'_>; 2],
    widenings: [Annotations<'_>; 2],
) -> Option<BTreeSet<String>> {
    let bed = Bed::new().await;
    let settings = [[side, &[OFFICE]].concat(), [side, &[PARTNER]].concat()];
    let first = bed.serve(service(1, &[443], &settings[0]), &[]).await;
    let second = bed.serve(service(2, &[443], &settings[1]), &[]).await;
    let before = bed.state().security();
    bed.edit_rules(|rules| rules.iter_mut().zip(widenings).for_each(|(rule, fields)| widen(rule, fields)));
    for index in [0, 1, 0, 1] {
        let served = [&first, &second][index];
        // A drift check.
        bed.has_work_for(served, &[]).await;
        let service = edited(served, &[443], &[&settings[index], mistakes[index]].concat());
        let outcome = bed.api.ensure(Request::new(Bed::request(&service, &[]))).await;
        assert_eq!(outcome.is_ok(), mistakes[index].is_empty(), "{outcome:?}");
    }
    Some(bed.state().security()).filter(|after| *after != before)
}

fn pairs<T: Copy>(items: &[T]) -> Vec<[T; 2]> {
    items.iter().flat_map(|first| items.iter().map(|second| [*first, *second])).collect()
}

#[tokio::test(start_paused = true)]
async fn each_service_gets_its_own_rule_back_and_no_part_of_the_others() {
    let mut failed = Vec::new();
    for side in [&[][..], &[NO_FLOATING_IP]] {
        for mistakes in pairs(&[&[][..], &[BAD_TIMEOUT], &[BAD_TAG]]) {
            for widenings in pairs(&WIDENINGS) {
                let after = difference(side, mistakes, widenings).await;
                failed.extend(after.map(|after| format!("{side:?} {mistakes:?} {widenings:?}: {after:?}")));
            }
        }
    }
    assert!(failed.is_empty(), "{} cases:\n{}", failed.len(), failed.join("\n"));
}
